"""What is read of one server resource, and the readers that the clouds share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import Field, fields_of, made
from fleetform.terraform.convert.links import Resource, is_set, is_true, listed, literal
from fleetform.terraform.convert.resources.graph import Graph

Settings = dict[str, Any]
"""In the fleet file's spelling. The values are items, or plain data."""

_IGNORABLE = {"ami": "image", "image_id": "image", "image_name": "image", "key_name": "key_pair"}
_IGNORABLE |= {name: name for name in ("user_data", "key_pair", "metadata", "labels")}


@dataclass(eq=False)
class Nic:
    """What a NIC refers to stays apart from its settings, until the fleet's networks are known."""

    settings: Settings
    network: Item
    subnet: Item
    groups: list[Item] = field(default_factory=list)


@dataclass(frozen=True)
class Rule:
    protocol: str
    port: int | str | None
    sources: "tuple[str | Server, ...]"
    """CIDRs, the names of existing groups or tags, and servers."""
    origin: Resource


@dataclass(eq=False)
class Server:
    resource: Resource
    group: str | None
    settings: Settings = field(default_factory=dict)
    nics: list[Nic] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    leaves_default_group: bool = False

    def fields(self) -> list[Field]:
        nics = {"nics": [nic.settings for nic in self.nics]}
        return fields_of(made(self.settings | nics, self.resource.at))

    def add_volume(self, label: str, volume: Settings) -> None:
        volumes = self.settings.setdefault("volumes", {})
        is_free = label and label not in volumes
        volumes[label if is_free else f"{label or 'volume'}-{len(volumes) + 1}"] = volume

    def attach(
        self,
        disk: Resource | None,
        reference: Item,
        attachment: Settings,
        graph: Graph,
        read: Callable[[Resource], Settings],
    ) -> None:
        """Add a disk of the configuration, or else the existing one that the reference names."""
        if not disk:
            self.add_volume("", {"id": graph.name_of(reference), **attachment})
            return
        if disk in graph.carried:
            cause, fix = "Each of them gets a volume of its own.", "Check that this will do."
            graph.notes.doubt(f"Several servers share {disk.title}", cause, fix, disk.at)
        # Its label is the same on each node of a group, unlike its name in the cloud.
        self.add_volume(disk.label, read(graph.carry(disk)) | attachment)


def are_whole_groups(some: list[Server], servers: list[Server]) -> bool:
    """Whether a fleet file can name just these servers."""
    groups = {server.group for server in some} - {None}
    return {server for server in servers if server.group in groups} <= set(some)


def read_key_pair(server: Server, reference: Item, kind: str, graph: Graph) -> None:
    """A fleet makes no key pairs, but can give the image's own user the same key."""
    pair = graph.find(reference, kind)
    key = pair.peek("public_key") if pair else reference
    user_data = literal(server.settings["user_data"])
    has_cloud_init = not user_data or user_data.startswith("#")
    if (
        pair
        and has_cloud_init
        and (re.match(r"\s*(ssh|ecdsa|sk)-", literal(key)) or key.origin == "file")
    ):
        graph.carry(pair).take("name", "key_name", "key_name_prefix")
        server.settings["ssh_keys"] = {"default": pair.take("public_key")}
    elif is_set(reference):
        server.settings["key_pair"] = graph.name_of(reference)


def share_placement(servers: list[Server], graph: Graph) -> None:
    """Carry each placement group that holds just one group of the fleet."""
    members: dict[Resource | None, list[Server]] = {}
    for server in servers:
        members.setdefault(server.settings.pop("server_group", None), []).append(server)
    for placement, inside in members.items():
        if not placement:
            continue
        policy = "".join(map(literal, listed(placement.take("policies", "strategy"))[:1]))
        group = inside[0].group
        is_whole = group and [server for server in servers if server.group == group] == inside
        if is_whole and (policy == "spread" or policy.endswith("affinity")):
            graph.carry(placement)
            for server in inside:
                server.settings["server_group"] = policy
                server.settings.get("scheduler_hints", {}).pop("group", None)
                server.resource.take("placement_group")


def read_lifecycle(server: Server) -> None:
    lifecycle = server.resource.block("lifecycle")
    lifecycle.take_if(create_before_destroy="false")
    if is_true(lifecycle.take("prevent_destroy")):
        server.settings["protect"] = True
    names = [each.text or "" for each in lifecycle.peek("ignore_changes").items]
    if ignored := [_IGNORABLE[name] for name in names if name in _IGNORABLE]:
        server.settings["ignore_changes"] = list(dict.fromkeys(ignored))
    if len(ignored) == len(names):
        lifecycle.take("ignore_changes")
