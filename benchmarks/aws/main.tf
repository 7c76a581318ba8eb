terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

provider "aws" {
  region                      = "us-east-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_region_validation      = true
  skip_requesting_account_id  = true

  ignore_tags {
    key_prefixes = ["fleetform:"]
  }
}

variable "nodes" {
  type = number
}

data "aws_subnet" "private" {
  tags = { Name = "private" }
}

resource "aws_instance" "app" {
  for_each      = toset([for n in range(var.nodes) : "bench-app-${n + 1}"])
  ami           = "ami-12c6146b"
  instance_type = "t3.small"
  subnet_id     = data.aws_subnet.private.id
  tags          = { Name = each.key }
}
