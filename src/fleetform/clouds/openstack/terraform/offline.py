"""A catalog in which all that the file names exists, with its name for its id."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from fleetform.clouds.openstack.catalog import DocumentIndex, make_catalog, settings_of
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.openstack.terraform.lookups import Job
from fleetform.model import marks
from fleetform.model.address import Address


def imagine(export: Job) -> None:
    cloud = export.cloud
    docs: dict[str, dict[str, Json]] = defaultdict(dict)

    def add(listing: str, name: Any, **more: Any) -> None:
        if name:
            docs[listing].setdefault(more.get("id", name), {"id": name, "name": name}).update(more)

    def add_place(network: str | None, subnet: str | None, ip: str | None = None) -> None:
        home = network or f"/{subnet}"
        add("networks", home)
        for version, cidr in ((4, "0.0.0.0/0"), (6, "::/0")):
            name = subnet if subnet and (":" in (ip or "")) == (version == 6) else str(version)
            more = {"network_id": home, "cidr": cidr, "ip_version": version}
            if name != subnet or f"{home}/{name}" not in docs["subnets"] or ip:
                add("subnets", name, id=f"{home}/{name}", **more)

    def add_public(address: Address, wanted: Any) -> None:
        add("networks", wanted and wanted.network, **{"router:external": True})
        if wanted and wanted.address:
            # The file may have written down the address that the fleet was given.
            own = wanted.address == export.recall(address, "address")
            if own:
                export.keep(address, "address", wanted.address)
            add(
                "floating",
                wanted.address,
                floating_ip_address=wanted.address,
                description=marks.to_text(cloud.owner.bare_mark(address)) if own else "",
                **dict.fromkeys(("floating_network_id", "port_id", "fixed_ip_address"), ""),
            )

    for node in cloud.nodes.values():
        settings = settings_of(node)
        add("flavors", settings.flavor)
        add("images", settings.image)
        add("key_pairs", settings.key_pair, keypair={"name": settings.key_pair})
        add("server_group", settings.scheduler_hints and settings.scheduler_hints.group)
        add_public(Address(node.key, "floating_ip"), settings.floating_ip)
        for name in (name for rule in settings.allow for name in rule.names):
            add("security_group", name)
        for nic in settings.nics:
            add("qos_policies", nic.qos_policy)
            for name in nic.security_groups or ():
                add("security_group", name)
            for subnet, ip in [(e.subnet, e.ip) for e in nic.fixed_ips] or [(None, None)]:
                add_place(nic.network, subnet, ip)
        for disk in filter(None, (settings.boot_volume, *settings.volumes.values())):
            add("volume_types", disk.type)
            add("snapshots", disk.snapshot)
            add("backups", disk.backup)
            add("volume", disk.source_volume)
            add("volume", getattr(disk, "id", None))
    for name, balancer in cloud.fleet.load_balancers.items():
        add_place(balancer.network, balancer.subnet)
        add_public(Address("", "floating_ip", name), balancer.floating_ip)
    add("security_group", "default", project_id=cloud.project_id)

    lists = defaultdict(list, {listing: list(each.values()) for listing, each in docs.items()})
    alone = (subnet for subnet in lists["subnets"] if subnet["network_id"].startswith("/"))
    cloud.catalog = replace(make_catalog(lists), subnets=DocumentIndex("subnet", alone))
    cloud.octavia.present = True
    cloud.security_groups.take_stock([docs["security_group"]["default"]])
    cloud.floating_ips.take_stock(lists["floating"])
    cloud.floating_ips.absorb(lists["floating"], whole=True)
    cloud.live = {found.address: found for found in cloud.floating_ips.ours.values()}
