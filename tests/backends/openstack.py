"""The OpenStack sandbox, read through openstacksdk's own resource classes."""

import base64
import json
import time
from collections import Counter, defaultdict
from functools import cached_property
from typing import ClassVar

import openstack

from tests.backends import base

# Each with its service, its path, and the setting that a variant without it lacks.
COLLECTIONS = {
    "servers": ("compute", "/servers/detail", ""),
    "server_groups": ("compute", "/os-server-groups", ""),
    "ports": ("network", "/ports", ""),
    "floatingips": ("network", "/floatingips", "floating_ip"),
    "security_groups": ("network", "/security-groups", "security_groups"),
    "volumes": ("block_storage", "/volumes/detail", "volumes"),
    "snapshots": ("block_storage", "/snapshots/detail", "volumes"),
    **{
        key: ("load_balancer", f"/lbaas/{key}", "load_balancers")
        for key in ("loadbalancers", "listeners", "pools", "healthmonitors")
    },
}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "the cloud did not get there"
        time.sleep(pause := min(0.5, pause * 2))
    return result


class Backend(base.Backend):
    cloud = "openstack"
    flavors = ("m1.small", "m1.large")
    images = ("ubuntu-22.04", "ipxe")
    zones = ("nova", "az2")
    nics = ({"network": "private"}, {"network": "be"})
    floating_ip = gateway = "floating"
    server_group = "soft-anti-affinity"
    balancer: ClassVar = {"network": "private", "floating_ip": "floating"}
    creating_a_server: ClassVar = {"method": "POST", "path": "/servers$"}
    deleting_a_server: ClassVar = {"method": "DELETE", "path": "/servers/[^/]+$"}
    listing_servers: ClassVar = {"method": "GET", "path": "/servers/detail"}

    @cached_property
    def sdk(self):
        env = self.sandbox.environment()
        options = {name.removeprefix("OS_").lower(): value for name, value in env.items()}
        return openstack.connect(load_yaml_config=False, load_envvars=False, **options)

    def is_relevant(self, fleet, raw):
        """A sandbox serves one test, so only its stock is not the fleet's doing."""
        return raw.get("name") not in ("default", "permit_all") and not raw.get(
            "device_owner", ""
        ).startswith("network:")

    def servers(self, fleet):
        servers = {}
        listed = [s for s in self.sdk.compute.servers() if self.is_relevant(fleet, s.to_dict())]
        ports = self._all("ports")
        floating, volumes = self._all("floatingips"), self._all("volumes")
        for server in listed:
            assert server.name not in servers, f"two servers are called {server.name}"
            own = {port["id"]: port for port in ports if port["device_id"] == server.id}
            servers[server.name] = base.Server(
                id=server.id,
                zone=server.availability_zone,
                flavor=server.flavor.original_name,
                running=server.status == "ACTIVE",
                ips=tuple(sorted(ip["ip_address"] for p in own.values() for ip in p["fixed_ips"])),
                floating_ips=tuple(
                    f["floating_ip_address"] for f in floating if f["port_id"] in own
                ),
                volumes=frozenset(
                    volume["id"]
                    for volume in volumes
                    if volume["bootable"] == "false"
                    and any(each["server_id"] == server.id for each in volume["attachments"])
                ),
                metadata=dict(server.metadata),
            )
        return servers

    def resource_counts(self, fleet):
        return Counter(
            "history" if "role=history" in (raw.get("description") or "") else key
            for key in COLLECTIONS
            for raw in self._all(key)
            if self.is_relevant(fleet, raw)
        )

    def own_networks(self, fleet):
        neutron = self.sdk.network
        routers = {r.id: r for r in neutron.routers() if r.name.startswith(f"{fleet}-")}
        networks = [
            base.Network(
                ranges=sorted(neutron.get_subnet(id_).cidr for id_ in network.subnet_ids),
                routed=any(
                    routers.pop(port.device_id).external_gateway_info
                    for port in neutron.ports(network_id=network.id)
                    if port.device_id in routers
                ),
            )
            for network in neutron.networks()
            if network.name.startswith(f"{fleet}-")
        ]
        assert not routers, "a router is on no network"
        return networks

    def join_own_network(self, fleet):
        network = next(n for n in self.sdk.network.networks() if n.name.startswith(f"{fleet}-"))
        port = self.sdk.network.create_port(network_id=network.id, name="theirs")
        return port.id, lambda: self.sdk.network.delete_port(port)

    def await_balancers(self, fleet):
        def states():
            every = self.sdk.load_balancer.load_balancers()
            return {b.provisioning_status for b in every if self.is_relevant(fleet, b.to_dict())}

        until(lambda: states() == {"ACTIVE"})

    def forwards(self, fleet):
        octavia, forwards = self.sdk.load_balancer, defaultdict(set)
        for listener in octavia.listeners():
            if self.is_relevant(fleet, listener.to_dict()):
                pool = listener.default_pool_id
                members = octavia.members(pool) if pool else ()
                forwards[listener.protocol_port] |= {(m.address, m.protocol_port) for m in members}
        return dict(forwards)

    def snapshots(self, fleet):
        found = self._all("snapshots")
        return {raw["id"]: raw["volume_id"] for raw in found if self.is_relevant(fleet, raw)}

    def origin(self, volume):
        return self.sdk.block_storage.get_volume(volume).snapshot_id

    def create_foreign_snapshot(self, volume, name):
        cinder = self.sdk.block_storage
        id_ = cinder.create_snapshot(volume_id=volume, name=name, is_forced=True).id
        until(lambda: cinder.get_snapshot(id_).status == "available")
        return id_

    def delete_snapshot(self, id_):
        self.sdk.block_storage.delete_snapshot(id_)
        until(lambda: self.sdk.block_storage.get(f"/snapshots/{id_}").status_code == 404)

    def image(self, server):
        doc = self.sdk.compute.get_server(server.id)
        root = [volume.id for volume in doc.attached_volumes if volume.id not in server.volumes]
        if not root:
            return doc.image.id
        return self.sdk.block_storage.get_volume(root[0]).volume_image_metadata["image_id"]

    def user_data(self, server):
        """Nova shows it to administrators only, so this looks into the sandbox."""
        return base64.b64decode(self.sandbox.store.get("server", server.id)["_user_data"]).decode()

    def open_ports(self, server):
        ports = self.sdk.network.ports(device_id=server.id)
        return {
            port
            for group in {group for each in ports for group in each.security_group_ids}
            for rule in self.sdk.network.get_security_group(group).security_group_rules
            if rule["direction"] == "ingress"
            and rule["remote_ip_prefix"]
            and rule["port_range_min"]
            for port in range(rule["port_range_min"], rule["port_range_max"] + 1)
        }

    def delete_server(self, server):
        self.sdk.compute.delete_server(server.id)

        def is_gone():
            reply = self.sdk.compute.get(f"/servers/{server.id}")
            return reply.status_code == 404 or reply.json()["server"]["status"] == "SOFT_DELETED"

        until(is_gone)

    def stop_server(self, server):
        self.sdk.compute.stop_server(server.id)
        self.await_status(server.id, "SHUTOFF")

    def set_metadata(self, server, key, value):
        self.sdk.compute.post(f"/servers/{server.id}/metadata", json={"metadata": {key: value}})

    def create_foreign_server(self, name):
        server = self.sdk.compute.create_server(
            name=name,
            flavor_id=self.sdk.compute.find_flavor(self.flavors[0]).id,
            image_id=self.sdk.image.find_image(self.images[0]).id,
            networks="none",
        )
        self.await_status(server.id, "ACTIVE")

    def await_status(self, id_, status):
        def reached():
            server = self.sdk.compute.get_server(id_)
            return server.status == status and not server.task_state

        until(reached)

    def _all(self, key):
        name, path, setting = COLLECTIONS[key]
        if setting in self.lacks:
            return []
        service, items = getattr(self.sdk, name), []
        while path:
            response = service.get(path)
            assert response.ok, response.text
            page = json.loads(response.content)
            items += page[key]
            links = page.get(f"{key}_links", ())
            path = next((link["href"] for link in links if link["rel"] == "next"), None)
        return items
