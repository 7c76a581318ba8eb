"""Terraform's OpenStack provider is a second, independent client of the sandbox."""

import pytest

from fleetform.sandbox import Sandbox
from tests.support.tofu import Tofu

MAIN = """
terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
  }
}
data "openstack_networking_network_v2" "private" { name = "private" }
data "openstack_networking_subnet_v2" "private" { name = "private" }
data "openstack_images_image_v2" "ipxe" { name = "ipxe" }

resource "openstack_networking_secgroup_v2" "web" { name = "web" }
resource "openstack_networking_secgroup_rule_v2" "ssh" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
}
resource "openstack_networking_port_v2" "web" {
  network_id         = data.openstack_networking_network_v2.private.id
  security_group_ids = [openstack_networking_secgroup_v2.web.id]
  tags               = ["web"]
}
resource "openstack_networking_floatingip_v2" "web" {
  pool    = "floating"
  port_id = openstack_networking_port_v2.web.id
}
resource "openstack_blockstorage_volume_v3" "root" {
  size     = 1
  image_id = data.openstack_images_image_v2.ipxe.id
}
resource "openstack_blockstorage_volume_v3" "data" { size = 1 }
resource "openstack_compute_servergroup_v2" "web" {
  name     = "web"
  policies = ["anti-affinity"]
}
resource "openstack_compute_instance_v2" "web" {
  name        = "web"
  flavor_name = "small"
  key_pair    = "my_key_pair"
  tags        = ["web"]
  metadata    = { role = "web" }
  network { port = openstack_networking_port_v2.web.id }
  scheduler_hints { group = openstack_compute_servergroup_v2.web.id }
  block_device {
    uuid             = openstack_blockstorage_volume_v3.root.id
    source_type      = "volume"
    destination_type = "volume"
  }
}
resource "openstack_compute_volume_attach_v2" "data" {
  instance_id = openstack_compute_instance_v2.web.id
  volume_id   = openstack_blockstorage_volume_v3.data.id
}
resource "openstack_lb_loadbalancer_v2" "web" {
  vip_subnet_id = data.openstack_networking_subnet_v2.private.id
}
resource "openstack_lb_listener_v2" "web" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.web.id
  protocol        = "TCP"
  protocol_port   = 22
}
resource "openstack_lb_pool_v2" "web" {
  listener_id = openstack_lb_listener_v2.web.id
  protocol    = "TCP"
  lb_method   = "ROUND_ROBIN"
}
resource "openstack_lb_member_v2" "web" {
  pool_id       = openstack_lb_pool_v2.web.id
  address       = openstack_networking_port_v2.web.all_fixed_ips[0]
  protocol_port = 22
}
resource "openstack_lb_monitor_v2" "web" {
  pool_id     = openstack_lb_pool_v2.web.id
  type        = "TCP"
  delay       = 5
  timeout     = 5
  max_retries = 3
}
"""


@pytest.mark.peers
def test_opentofu_applies_plans_nothing_and_destroys(tmp_path):
    (tmp_path / "main.tf").write_text(MAIN)
    with Sandbox("openstack") as sandbox:
        tofu = Tofu(tmp_path, sandbox.environment() | {"OS_USE_OCTAVIA": "true"})
        tofu.init()
        tofu.apply()

        assert tofu.changes() == {}

        tofu.destroy()
        for quota in "instances", "port", "volumes", "floatingip", "loadbalancer", "member":
            assert sandbox.app.cloud.used(quota) == 0
