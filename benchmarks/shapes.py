"""The fleets that are measured, in the shapes that people really run."""

from typing import Any

_CLOUDS: dict[str, dict[str, Any]] = {
    "openstack": {
        "defaults": {
            "flavor": "m1.small",
            "image": "ubuntu-22.04",
            "nics": [{"network": "private"}],
        }
    },
    "aws": {
        "region": "us-east-1",
        "defaults": {
            "flavor": "t3.small",
            "image": "ami-12c6146b",
            "nics": [{"subnet": "private"}],
        },
    },
    "gcp": {
        "defaults": {
            "flavor": "e2-small",
            "image": "debian-cloud/debian-12",
            "zone": "us-east1-b",
            "nics": [{"network": "private"}],
        }
    },
}
_BALANCERS = {
    "openstack": {"network": "private"},
    "aws": {"subnet": "private"},
    "gcp": {"floating_ip": True},
}
SHAPES = ("bare", "plain", "realistic", "per-node")
_AWS_SUBNET = 2500
# A larger fleet has several groups, each with a balancer of its own. On AWS a subnet, a balancer's
# targets and its listeners run out. Google's sandbox rewrites a whole pool for each member.
_LARGEST_GROUP = {
    ("aws", "bare"): _AWS_SUBNET,
    ("aws", "plain"): _AWS_SUBNET,
    ("aws", "realistic"): 500,
    ("aws", "per-node"): 50,
    ("gcp", "realistic"): 1000,
}


def fleet_file(cloud: str, shape: str, nodes: int, generation: int = 0, batch: object = 1) -> dict:
    """Return a fleet. A new `generation` rolls every node.

    A bare node is a server and its NIC. On OpenStack, the others boot from a volume. A realistic
    one reads a peer, and has a data volume, firewall rules and a place in a pool. In `per-node`,
    each has a balancer port and a firewall rule of its own.
    """
    groups, balancers = {}, {}
    most = _LARGEST_GROUP.get((cloud, shape), nodes)
    for first in range(0, nodes, most):
        suffix = str(first or "")
        name = f"app{suffix}"
        group, entries = _group(name, shape, min(most, nodes - first))
        groups[name] = group | {"generation": generation, "rollout": {"batch": batch}}
        if "volumes" in group:
            groups[name]["rollout"]["ready"] = {"cloud_init": True}  # Data needs a check.
        if cloud == "openstack" and shape != "bare":
            groups[name]["boot_volume"] = {"size": 10}
        if cloud == "aws" and first >= _AWS_SUBNET:
            groups[name]["nics"] = [{"subnet": f"private{first // _AWS_SUBNET}"}]
        if entries:
            balancers[f"front{suffix}"] = _BALANCERS[cloud] | entries
    file = {"fleet": "bench", "cloud": cloud, **_CLOUDS[cloud], "groups": groups}
    return file | {"load_balancers": balancers} if balancers else file


def _group(name: str, shape: str, nodes: int) -> tuple[dict, dict]:
    """Return a group's settings, and its balancer's entries."""
    group: dict[str, Any] = {"count": nodes}
    if shape == "realistic":
        group["user_data_template"] = "#!/bin/sh\necho {{ groups.app[0].ip }} > /etc/leader\n"
        group["volumes"] = {"data": {"size": 10}}
        group["allow"] = [{"port": 80, "from": ["0.0.0.0/0"]}, {"port": 7946, "from": [name]}]
        return group, {"services": {"web": {"targets": [name], "port": 80}}}
    if shape == "per-node":
        group["nodes"] = {
            str(number): {
                "allow": [
                    {"port": 22, "from": ["0.0.0.0/0"]},
                    {"port": 1024 + number, "from": [name]},
                ]
            }
            for number in range(1, nodes + 1)
        }
        ssh = {"targets": [name], "first_port": 2200, "target_port": 22}
        return group, {"per_node": {"ssh": ssh}}
    return group, {}
