provider "google" {
  project = "example"
  zone    = "us-east1-b"
}

resource "google_compute_network" "lan" {
  name                    = "lan"
  auto_create_subnetworks = false
}
resource "google_compute_subnetwork" "inside" {
  name          = "inside"
  network       = google_compute_network.lan.id
  ip_cidr_range = "10.1.0.0/16"
}
resource "google_compute_router" "out" {
  network = google_compute_network.lan.id
}
resource "google_compute_router_nat" "out" {
  router                             = google_compute_router.out.name
  source_subnetwork_ip_ranges_to_nat = "ALL_SUBNETWORKS_ALL_IP_RANGES"
}

resource "google_compute_firewall" "https" {
  network       = google_compute_network.lan.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["web"]
  allow {
    protocol = "tcp"
    ports    = ["443"]
  }
}
resource "google_compute_firewall" "sql" {
  network     = "lan"
  source_tags = ["web"]
  target_tags = ["db"]
  allow {
    protocol = "tcp"
    ports    = [5432]
  }
}

resource "google_compute_instance" "web" {
  count        = 2
  name         = "web-${count.index + 1}"
  machine_type = "e2-small"
  tags         = ["web"]
  boot_disk {
    initialize_params {
      image = "debian-12"
    }
  }
  network_interface {
    subnetwork = google_compute_subnetwork.inside.id
    access_config {
    }
  }
}

resource "google_compute_instance" "db" {
  name         = "db"
  machine_type = "e2-medium"
  tags         = ["db"]
  boot_disk {
    initialize_params {
      image = "debian-cloud/debian-12"
    }
  }
  network_interface {
    subnetwork = "inside"
  }
  lifecycle {
    prevent_destroy = true
  }
  # more
}
resource "google_compute_disk" "data" {
  size = 50
}
resource "google_compute_attached_disk" "data" {
  instance    = google_compute_instance.db.id
  disk        = google_compute_disk.data.id
  device_name = "pg"
}
