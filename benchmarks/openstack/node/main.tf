terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
  }
}

variable "name" {}
variable "network_id" {}
variable "image_id" {}
variable "flavor_id" {}

resource "openstack_networking_port_v2" "this" {
  name       = "${var.name}-private"
  network_id = var.network_id

  lifecycle {
    ignore_changes = [description] # fleetform's mark
  }
}

resource "openstack_blockstorage_volume_v3" "this" {
  name     = var.name
  size     = 10
  image_id = var.image_id

  lifecycle {
    ignore_changes = [description]
  }
}

resource "openstack_compute_instance_v2" "this" {
  name      = var.name
  flavor_id = var.flavor_id

  network {
    port = openstack_networking_port_v2.this.id
  }

  block_device {
    uuid             = openstack_blockstorage_volume_v3.this.id
    source_type      = "volume"
    destination_type = "volume"
    boot_index       = 0
  }
}
