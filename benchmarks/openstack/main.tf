terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
  }
}

variable "nodes" {
  type = number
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

# A module for each node. With `for_each` on three resources that refer to each other,
# OpenTofu's CPU time grows with the square of the fleet.
module "app" {
  source   = "./node"
  for_each = toset([for n in range(var.nodes) : "bench-app-${n + 1}"])

  name       = each.key
  network_id = data.openstack_networking_network_v2.private.id
  image_id   = data.openstack_images_image_v2.image.id
  flavor_id  = data.openstack_compute_flavor_v2.flavor.id
}
