"""Terraform's AWS provider takes the sandbox for AWS."""

import pytest

from tests.support.tofu import Tofu

CONFIGURATION = """
provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
}

data "aws_subnet" "front" {
  tags = { Name = "front" }
}

resource "aws_placement_group" "spread" {
  name     = "spread"
  strategy = "spread"
}

resource "aws_security_group" "ssh" {
  vpc_id = data.aws_subnet.front.vpc_id
  ingress {
    protocol    = "tcp"
    from_port   = 22
    to_port     = 22
    cidr_blocks = ["192.0.2.0/24"]
  }
}

resource "aws_instance" "plain" {
  ami                    = "ami-0aaaaaaa"
  instance_type          = "t3.small"
  subnet_id              = data.aws_subnet.front.id
  vpc_security_group_ids = [aws_security_group.ssh.id]
  iam_instance_profile   = "node"
  placement_group        = aws_placement_group.spread.name
  user_data              = "#!/bin/sh"
  tags                   = { Name = "plain" }
  root_block_device {
    volume_size = 20
  }
}

resource "aws_network_interface" "own" {
  subnet_id = data.aws_subnet.front.id
}

resource "aws_instance" "ported" {
  ami           = "ami-0aaaaaaa"
  instance_type = "t3.small"
  tags          = { Name = "ported" }
  primary_network_interface {
    network_interface_id = aws_network_interface.own.id
  }
}

resource "aws_ebs_volume" "data" {
  availability_zone = data.aws_subnet.front.availability_zone
  size              = 5
}

resource "aws_volume_attachment" "data" {
  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data.id
  instance_id = aws_instance.plain.id
}

resource "aws_eip" "public" {
  instance = aws_instance.plain.id
}

resource "aws_lb" "gateway" {
  load_balancer_type               = "network"
  internal                         = true
  subnets                          = [data.aws_subnet.front.id]
  security_groups                  = [aws_security_group.ssh.id]
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "ssh" {
  vpc_id      = data.aws_subnet.front.vpc_id
  target_type = "ip"
  protocol    = "TCP"
  port        = 22
}

resource "aws_lb_target_group_attachment" "ssh" {
  target_group_arn = aws_lb_target_group.ssh.arn
  target_id        = aws_network_interface.own.private_ip
  port             = 22
}

resource "aws_lb_listener" "ssh" {
  load_balancer_arn = aws_lb.gateway.arn
  protocol          = "TCP"
  port              = 2200
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.ssh.arn
  }
}
"""


@pytest.mark.peers
def test_the_provider_creates_reads_and_destroys_instances_and_a_balancer(site_on, tmp_path):
    site = site_on("aws")
    site.group("app", count=1, iam_instance_profile="node")
    site.load()
    tofu = Tofu(tmp_path / "tofu", site.sandbox.environment())
    (tofu.folder / "main.tf").write_text(CONFIGURATION)

    tofu.init()
    tofu.apply()

    servers = site.servers()
    assert sorted(servers) == ["plain", "ported"]
    assert len(servers["plain"].volumes) == len(servers["plain"].floating_ips) == 1
    assert site.backend.forwards(site.name) == {2200: {(servers["ported"].ips[0], 22)}}
    assert tofu.changes() == {}

    tofu.destroy()

    assert not site.resource_counts()
