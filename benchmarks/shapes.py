"""The fleets that are measured: one group, in the shapes that people really run."""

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


def fleet_file(cloud: str, shape: str, nodes: int, generation: int = 0, batch: object = 1) -> dict:
    """Return a fleet. A new `generation` rolls every node.

    A bare node is a server and its NIC. On OpenStack, the others boot from a volume. A realistic
    one reads a peer, and has a data volume, firewall rules and a place in a pool. In `per-node`,
    each has a balancer port and a firewall rule of its own.
    """
    group: dict[str, Any] = {"count": nodes, "generation": generation, "rollout": {"batch": batch}}
    file = {"fleet": "bench", "cloud": cloud, **_CLOUDS[cloud], "groups": {"app": group}}
    if cloud == "openstack" and shape != "bare":
        group["boot_volume"] = {"size": 10}
    if shape == "realistic":
        group["user_data_template"] = "#!/bin/sh\necho {{ groups.app[0].ip }} > /etc/leader\n"
        group["volumes"] = {"data": {"size": 10}}
        group["allow"] = [{"port": 80, "from": ["0.0.0.0/0"]}, {"port": 7946, "from": ["app"]}]
        entries = {"services": {"web": {"targets": ["app"], "port": 80}}}
    elif shape == "per-node":
        group["nodes"] = {
            str(number): {
                "allow": [
                    {"port": 22, "from": ["0.0.0.0/0"]},
                    {"port": 1024 + number, "from": ["app"]},
                ]
            }
            for number in range(1, nodes + 1)
        }
        entries = {"per_node": {"ssh": {"targets": ["app"], "first_port": 2200, "target_port": 22}}}
    else:
        return file
    return file | {"load_balancers": {"front": _BALANCERS[cloud] | entries}}
