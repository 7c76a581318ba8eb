cluster_name   = "cache"
project_id     = "example-project"
image          = "debian-cloud/debian-12"
network        = "cache-vpc"
ssh_user       = "ops"
ssh_public_key = "ssh-ed25519 AAAAC3Nza ops"

placement = [
  { zone = "europe-west1-b", node_count = 2, machine_type = "n1-standard-8", nvme_count = 2, disk_size = 30 },
  { zone = "europe-west4-a", node_count = 1, machine_type = "n1-standard-8", nvme_count = 2, disk_size = 30 },
]
