module "ledger" {
  source  = "atlet99/instance-module/openstack"
  version = "1.0.5"

  name          = "ledger.example.org"
  flavor_name   = "c2.large"
  image_name    = "debian-12"
  key_pair_name = "ops"
  volume_type   = "fast"
  admin_pass    = "correct horse"

  metadata          = { tier = "gold", old = "yes" }
  instance_metadata = { tier = "silver", old = null }

  hot_ports = [{ name = "backup", network_id = "storage", port_security = false }]
  ports = [
    { name = "inside", network_id = "office", security_group_ids = [] },
    {
      name       = "outside"
      network_id = "office"
      fixed_ips  = [{ subnet_id = "office-v4", ip_address = "192.0.2.9" }]
      binding    = { profile = "{\"trusted\": true}" }
    },
  ]

  public_ip_network      = "internet"
  floating_ip_port_index = 1
  extra_volumes          = [{ volume_id = "archive", device = "/dev/vdb" }]

  user_data = <<-EOT
    #!/bin/sh
    echo "$${HOME} {{ kept }}"
      echo C:\new
  EOT
}
