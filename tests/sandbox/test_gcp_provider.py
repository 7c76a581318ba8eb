"""Terraform's Google provider takes the emulator for Compute Engine."""

import pytest

from fleetform.sandbox import Sandbox, Settings
from tests.gcp.client import Google
from tests.gcp.judge import watch_replies
from tests.support.tofu import Tofu

CONFIGURATION = """
provider "google" {
  project = "sandbox"
  region  = "us-east1"
  zone    = "us-east1-b"
}

resource "google_compute_disk" "data" {
  name = "data"
  size = 50
}

resource "google_compute_address" "public" {
  name = "public"
}

resource "google_compute_firewall" "ssh" {
  name          = "ssh"
  network       = "default"
  source_ranges = ["192.0.2.0/24"]
  allow {
    protocol = "tcp"
    ports    = ["22"]
  }
}

resource "google_compute_instance" "db" {
  name         = "db"
  machine_type = "n1-standard-4"
  tags         = ["db"]
  labels       = { team = "data" }
  metadata     = { role = "db" }

  boot_disk {
    initialize_params {
      image = "ubuntu-os-cloud/ubuntu-2204-lts"
      size  = 20
    }
  }
  scratch_disk {
    interface = "NVME"
  }
  attached_disk {
    source = google_compute_disk.data.id
  }
  network_interface {
    network = "default"
    access_config {
      nat_ip = google_compute_address.public.address
    }
  }
}
"""


@pytest.mark.peers
def test_the_provider_creates_reads_and_destroys_an_instance(tmp_path):
    with Sandbox("gcp", settings=Settings(boot_time=0, transition_time=0)) as sandbox:
        watch_replies(sandbox)
        google = Google(sandbox.url)
        wanted = ("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", "GOOGLE_OAUTH_ACCESS_TOKEN")
        tofu = Tofu(tmp_path, {name: sandbox.environment()[name] for name in wanted})
        (tmp_path / "main.tf").write_text(CONFIGURATION)

        tofu.init()
        tofu.apply()

        [instance] = google.all("instances.aggregatedList")
        assert (instance["status"], instance["labels"]["team"]) == ("RUNNING", "data")
        assert [disk["diskSizeGb"] for disk in instance["disks"]] == ["20", "375", "50"]
        assert tofu.changes() == {}

        tofu.destroy()

        assert google.all("instances.aggregatedList") == google.all("disks.aggregatedList") == []
        google.close()
