"""The selected instances as settings and parts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetform.clouds import passthrough
from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.nic import Nic, Nics
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server.instance import (
    ENDED,
    Instance,
    disks,
    interfaces,
    is_spot,
    profile_name,
    root_volume_id,
)
from fleetform.clouds.aws.kinds.volume import Volume, Volumes
from fleetform.clouds.aws.settings import PROVISIONED_TYPES, TUNABLE_TYPES
from fleetform.clouds.aws.tags import split
from fleetform.clouds.discovery import (
    Candidate,
    DiscoveredServer,
    Discovery,
    Selected,
    Selection,
    unique,
)
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.model.address import Lookup

_UNSPOKEN = (
    *("placement_group", "monitoring", "hibernation", "host_id", "ipv6_addresses"),
    *("secondary_private_ips", "launch_template", "volume_tags"),
)


async def discover_servers(client: Client, view: AwsView, selection: Selection) -> Discovery:
    selected = selection.of("server")
    listed = await Servers.by_id(client, selected)
    docs = {doc["InstanceId"]: doc for doc in listed if doc["State"]["Name"] not in ENDED}
    nics = await Nics.by_id(
        client, (n["NetworkInterfaceId"] for d in docs.values() for n in interfaces(d))
    )
    volumes = await Volumes.by_id(
        client, (ebs["VolumeId"] for doc in docs.values() for ebs in disks(doc).values())
    )
    parts = {doc["NetworkInterfaceId"]: doc for doc in nics} | {d["VolumeId"]: d for d in volumes}
    reader = _Reader(view, selection, parts)
    servers = [reader.server(each, docs[id_]) for id_, each in selected.items() if id_ in docs]
    # A fleet's names are unique, so a missing or repeated name is held back until a rebuild.
    names = Counter(server.settings["name"] for server in servers)
    for settings in (server.settings for server in servers):
        if not settings["name"] or names[settings["name"]] > 1:
            settings |= {"name": None, "ignore_changes": ["name"]}
    return Discovery(servers, reader.notes)


def candidate(kind: str, key: str, id_: str, doc: Doc, **traits: Any) -> Candidate:
    return Candidate(kind, key, id_, split(doc)[0], **traits)


def _spot_price(values: Mapping[str, Any]) -> float | None:
    markets = values.get("instance_market_options") or ()
    prices = (
        each.get("max_price") for market in markets for each in market.get("spot_options") or ()
    )
    return next((float(price) for price in prices if price), None)


class _Reader:
    def __init__(self, view: AwsView, selection: Selection, parts: dict[str, Doc]) -> None:
        self.view, self.catalog, self.selection, self.parts = view, view.catalog, selection, parts
        self.notes: list[str] = []
        self._public = {d.get("NetworkInterfaceId"): d for d in self.catalog.elastic_ips.values()}

    def server(self, selected: Selected, doc: Doc) -> DiscoveredServer:
        own, given = candidate("server", "", doc["InstanceId"], doc), selected.recorded
        tags, listed = split(doc)[1], {*(given.get("tags_all") or ()), *(given.get("tags") or ())}
        free = (key for key in tags if key != "Name" and not key.startswith("aws:"))
        keys = self.selection.own(self.view, own, "metadata", free, listed)
        settings = {
            "name": tags.get("Name"),
            "flavor": doc["InstanceType"],
            "image": doc["ImageId"],
            "zone": doc["Placement"]["AvailabilityZone"],
            "key_pair": doc.get("KeyName") or None,
            "iam_instance_profile": profile_name(doc) or None,
            "metadata": {key: tags[key] for key in keys} or None,
            "power_state": None if doc["State"]["Name"] in ("pending", "running") else "stopped",
            "spot": is_spot(doc) or None,
            "spot_max_price": _spot_price(given) if is_spot(doc) else None,
            "termination_protection": given.get("disable_api_termination") or None,
            "auto_public_ip": False if self._refuses_public_ip(doc) else None,
            **passthrough.to_settings(Instance, doc),
        }
        # One hop is what EC2 gives by itself, and a lone `tokens` has a short form.
        imds = {k: v for k, v in settings.pop("imds", {}).items() if (k, v) != ("hop_limit", 1)}
        settings["imds"] = imds if imds.keys() - {"tokens"} else imds.get("tokens")
        server = DiscoveredServer(selected, own, settings)
        # Reading user data takes a request for each instance, and it would not be copied anyway.
        may_have = "user_data" in own.mark.notes if own.mark else not self.selection.from_state
        if may_have or given.get("user_data") or given.get("user_data_base64"):
            server.withheld.append("user_data")
        server.unspoken = [name for name in _UNSPOKEN if given.get(name)]
        self._nics(server, doc)
        self._volumes(server, doc)
        return server

    def _refuses_public_ip(self, doc: Doc) -> bool:
        gives = self.catalog.subnets.get(doc["SubnetId"], {}).get("MapPublicIpOnLaunch")
        return bool(gives) and doc["State"]["Name"] == "running" and not doc.get("PublicIpAddress")

    def _nics(self, server: DiscoveredServer, instance: Doc) -> None:
        nics: list[Body] = []
        keys: list[str] = []
        at_boot = [
            each["network_interface_id"]
            for each in server.selected.recorded.get("network_interface") or ()
        ]
        for index, attached in enumerate(interfaces(instance)):
            id_ = attached["NetworkInterfaceId"]
            part = candidate("nic", "", id_, doc := self.parts[id_])
            if index and id_ not in at_boot and not self.selection.takes(part, server.own):
                self.notes.append(f"Interface {id_} is not adopted, and is left alone.")
                continue
            is_hot = self.selection.from_state and bool(index) and id_ not in at_boot
            subnet = self.catalog.subnet_by_id(doc["SubnetId"]).name
            if [
                each["SubnetId"]
                for each in self.catalog.subnets_called(subnet, None)
                if each["AvailabilityZone"] == server.settings["zone"]
                or each["VpcId"] != doc["VpcId"]
            ] != [doc["SubnetId"]]:
                subnet = doc["SubnetId"]
            keys.append(key := part.mark.address.key if part.mark else unique(subnet, keys))
            groups = sorted(group["GroupName"] for group in doc.get("Groups", ()))
            nics.append(
                {
                    "key": key if key != subnet else None,
                    "subnet": subnet,
                    "name": split(doc)[1].get("Name"),
                    "security_groups": groups if groups != ["default"] else None,
                    "hotplug": ("hotplug" in part.mark.notes if part.mark else is_hot) or None,
                    **passthrough.to_settings(Nic, doc, "nics"),
                    "source_dest_check": None if doc.get("SourceDestCheck", True) else False,
                }
            )
            needs, hints = {"subnet": Lookup(doc["SubnetId"])}, {"ip": doc["PrivateIpAddress"]}
            server.parts.append(replace(part, key=key, needs=needs, hints=hints))
            if (held := self._public.get(id_)) and "floating_ip" not in server.settings:
                address = candidate("floating_ip", "", held["AllocationId"], held)
                is_lent = address.mark and "borrowed" in address.mark.notes
                own = self.selection.takes(address, server.own) and not is_lent
                wanted = {
                    "nic": key if index else None,
                    "address": None if own else held["PublicIp"],
                }
                server.settings["floating_ip"] = wanted if any(wanted.values()) else True
                server.parts.append(address)
        server.settings["nics"] = nics
        if instance.get("PublicIpAddress") and len(nics) == 1:
            server.settings.setdefault("floating_ip", "ephemeral")

    def _volumes(self, server: DiscoveredServer, instance: Doc) -> None:
        volumes: Body = {}
        inline = [
            each.get("volume_id") for each in server.selected.recorded.get("ebs_block_device") or ()
        ]
        for device, ebs in sorted(disks(instance).items()):
            doc = self.parts[id_ := ebs["VolumeId"]]
            type_ = doc["VolumeType"]
            tuned = type_ in PROVISIONED_TYPES or (
                type_ in TUNABLE_TYPES and doc.get("Iops", 3000) != 3000
            )
            given = passthrough.to_settings(Volume, doc, "volumes") | {
                "iops": doc.get("Iops") if tuned else None,
                "throughput": doc.get("Throughput") if doc.get("Throughput") != 125 else None,
                "encrypted": doc.get("Encrypted") or None,
            }
            part = candidate("volume", "", id_, doc, hints={"size": doc["Size"], "device": device})
            key = unique(self.selection.name(part, device.rpartition("/")[2]), volumes)
            is_inline = id_ in inline and ebs.get("DeleteOnTermination")
            if id_ == root_volume_id(instance):
                server.settings["boot_volume"] = given
            elif is_inline or self.selection.takes(part, server.own):
                volumes[key] = given | {"device": device, "snapshot": doc.get("SnapshotId") or None}
                server.parts.append(replace(part, key=key))
            else:
                volumes[key] = {"id": id_, "device": device}
        server.settings["volumes"] = volumes or None
