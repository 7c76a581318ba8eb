terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
  }
}

variable "nodes" {
  type = number
}

locals {
  names = toset([for n in range(var.nodes) : "peer-app-${n + 1}"])
}

data "openstack_networking_network_v2" "private" {
  name = "private"
}

data "openstack_images_image_v2" "image" {
  name = "ubuntu-22.04"
}

data "openstack_compute_flavor_v2" "flavor" {
  name = "m1.small"
}

resource "openstack_networking_port_v2" "app" {
  for_each   = local.names
  name       = each.key
  network_id = data.openstack_networking_network_v2.private.id
}

resource "openstack_blockstorage_volume_v3" "app" {
  for_each = local.names
  name     = each.key
  size     = 10
  image_id = data.openstack_images_image_v2.image.id
}

resource "openstack_compute_instance_v2" "app" {
  for_each  = local.names
  name      = each.key
  flavor_id = data.openstack_compute_flavor_v2.flavor.id

  network {
    port = openstack_networking_port_v2.app[each.key].id
  }

  block_device {
    uuid             = openstack_blockstorage_volume_v3.app[each.key].id
    source_type      = "volume"
    destination_type = "volume"
    boot_index       = 0
  }
}
