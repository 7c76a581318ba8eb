"""Small fleets with much in them."""

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw/Ci/3R48MFRV example"
# Everything that HCL could mistake for its own syntax.
TEXT = '#!/bin/sh\necho "${HOME}" %{ if x } $${a} \\n é 😀\n\n  indented ${\n'


def with_balancer(site, targets="app"):
    site.file["load_balancers"] = {
        "gate": {
            **site.backend.balancer,
            "per_node": {"ssh": {"targets": [targets], "first_port": 2200, "target_port": 22}},
            "services": {
                "web": {"targets": [targets], "port": 80, "health": {"http": "/healthz"}},
            },
        }
    }


def rich(site):
    """A group behind a balancer, and a volume-booted, two-port, grouped server."""
    backend = site.backend
    site.defaults["metadata"] = {"role": "{{ node }}"}
    site.group(
        "app",
        count=2 if site.sandbox else 1,
        zones=list(backend.zones),
        user_data=TEXT,
        allow=[{"port": 22, "from": ["192.0.2.0/24", "db"]}, {"protocol": "icmp", "from": "db"}],
    )
    site.file["nodes"] = {
        "db": {
            "zone": backend.zones[0],
            "nics": list(backend.nics),
            "boot_volume": {"size": 1 if backend.cloud == "openstack" else 30},
            "volumes": {"data": {"size": 1}},
            "floating_ip": backend.floating_ip,
            "server_group": backend.server_group,
            "ssh_keys": {"ops": KEY},
            **OWN[backend.cloud],
        }
    }
    with_balancer(site)


OWN = {
    "openstack": {
        "key_pair": "my_key_pair",
        "config_drive": True,
        "tags": ["db"],
        "nics": [
            {"network": "private", "tags": ["front"], "description": "the front"},
            {
                "network": "be",
                "security_groups": ["permit_all"],
                "allowed_address_pairs": ["10.9.0.0/24"],
            },
            {"network": "mgmt", "hotplug": True, "port_security": False},
        ],
    },
    "aws": {
        "key_pair": "ops",
        "iam_instance_profile": "node",
        "imds": {"hop_limit": 2},
        "nic_defaults": {"source_dest_check": False},
    },
    "gcp": {
        "labels": {"team": "data"},
        "tags": ["db"],
        "local_ssds": 1,
        "service_account": "default",
    },
}
