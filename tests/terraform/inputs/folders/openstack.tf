data "openstack_networking_network_v2" "public" { name = "public" }

resource "openstack_networking_network_v2" "lan" {
  name = "lan"
}
resource "openstack_networking_subnet_v2" "lan" {
  network_id      = openstack_networking_network_v2.lan.id
  cidr            = "10.1.0.0/16"
  dns_nameservers = ["192.0.2.53"]
}
resource "openstack_networking_router_v2" "out" {
  external_network_id = data.openstack_networking_network_v2.public.id
}
resource "openstack_networking_router_interface_v2" "out" {
  router_id = openstack_networking_router_v2.out.id
  subnet_id = openstack_networking_subnet_v2.lan.id
}

resource "openstack_networking_secgroup_v2" "https" {
  name = "https"
}
resource "openstack_networking_secgroup_rule_v2" "https" {
  security_group_id = openstack_networking_secgroup_v2.https.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 443
  port_range_max    = 443
  remote_ip_prefix  = "0.0.0.0/0"
}
resource "openstack_compute_secgroup_v2" "sql" {
  name = "sql"
  rule {
    ip_protocol   = "tcp"
    from_port     = 5432
    to_port       = 5432
    from_group_id = openstack_networking_secgroup_v2.https.id
  }
}

resource "openstack_compute_instance_v2" "web" {
  count           = 2
  name            = "web-${count.index + 1}"
  flavor_name     = "small"
  image_name      = "debian"
  security_groups = ["https"]
  network {
    name = "lan"
  }
}
resource "openstack_networking_floatingip_v2" "web" {
  count = 2
  pool  = "public"
}
data "openstack_networking_port_v2" "web" {
  count     = 2
  device_id = openstack_compute_instance_v2.web[count.index].id
}
resource "openstack_networking_floatingip_associate_v2" "web" {
  count       = 2
  port_id     = data.openstack_networking_port_v2.web[count.index].id
  floating_ip = openstack_networking_floatingip_v2.web[count.index].address
}

resource "openstack_networking_port_v2" "db" {
  network_id         = openstack_networking_network_v2.lan.id
  security_group_ids = [openstack_compute_secgroup_v2.sql.id]
}
resource "openstack_compute_instance_v2" "db" {
  name        = "db"
  flavor_name = "large"
  image_name  = "debian"
  network {
    port = openstack_networking_port_v2.db.id
  }
  lifecycle {
    prevent_destroy = true
  }
  # more
}
resource "openstack_blockstorage_volume_v3" "data" {
  size = 50
}
resource "openstack_compute_volume_attach_v2" "data" {
  instance_id = openstack_compute_instance_v2.db.id
  volume_id   = openstack_blockstorage_volume_v3.data.id
  device      = "/dev/vdc"
}
