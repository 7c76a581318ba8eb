provider "openstack" {
  cloud = "staging"
}

locals {
  hosts = {
    mail = {
      hostname     = "mail.example.org"
      flavor_name  = "c2.medium"
      image_name   = "debian-12"
      net_type     = ["office"]
      net_ip       = ["192.0.2.25"]
      net_mac      = ["52:54:00:12:34:56"]
      net_secgroup = "smtp"
    }
    gate = {
      hostname     = "gate.example.org"
      flavor_name  = "c2.medium"
      image_name   = "debian-12"
      net_type     = ["office", "uplink"]
      net_ip       = ["192.0.2.1", ""]
      net_mac      = ["52:54:00:12:34:57", "52:54:00:12:34:58"]
      net_secgroup = "smtp"
      metadata     = { owner = "Zoë", release = "22.10", backup = "no" }
    }
  }
}
