"""Security groups, on OpenStack and AWS: each becomes `allow`, or stays and goes by its name."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import EXPRESSION
from fleetform.terraform.convert.links import Resource, literal
from fleetform.terraform.convert.resources import rules
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Nic, Rule, Server, are_whole_groups


@dataclass
class Permit:
    """One rule of a group, as Terraform has it."""

    owner: Resource
    traffic: rules.Traffic | None
    """None if `allow` cannot say exactly this."""
    cidrs: list[Item]
    groups: list[Item] = field(default_factory=list)


@dataclass
class Group:
    ingress: list[Permit]
    lets_all_out: bool
    parts: list[Resource]
    """The rules that are resources of their own."""


class Groups:
    def __init__(
        self, servers: list[Server], graph: Graph, kinds: str, read: Callable[[Resource], Group]
    ) -> None:
        self._servers, self._graph, self._kinds = servers, graph, kinds
        self.members: dict[Resource, list[Server]] = defaultdict(list)
        for server in servers:
            for group in self._of_server(server):
                self.members[group].append(server)
        self.groups = {group: read(group) for group in self.members}

    def convert(self) -> None:
        """Give the servers their rules, and their NICs the groups that stay."""
        for server in self._servers:
            self._keep_what_allow_cannot_say(server)
        graph = self._graph
        opening = {group for group in self.groups if self._opens(group)}
        for server in self._servers:  # A node with no rules at all would get the default group.
            own = [group for group in self._of_server(server) if group not in graph.kept]
            if len(own) == len(self._of_server(server)) and opening.isdisjoint(own):
                self._keep(own, "convert can carry none of its rules.")
        carried = {g: list(self._rules(g)) for g in self.groups if g not in graph.kept}
        for group in carried:
            for part in (group, *self.groups[group].parts):
                graph.carry(part)
        for server in self._servers:
            server.rules = [rule for g in self._of_server(server) for rule in carried.get(g, ())]
            for nic in server.nics:
                names = [each for each in nic.groups if self.find(each) not in carried]
                nic.settings["security_groups"] = [self._name_or_label(each) for each in names]
                server.leaves_default_group |= bool(nic.groups)
            given = [nic.settings["security_groups"] for nic in server.nics]
            if len({tuple(each.text for each in names) for names in given}) == 1:
                server.settings["security_groups"] = given[0]
                for nic in server.nics:
                    del nic.settings["security_groups"]

    def find(self, reference: Item) -> Resource | None:
        return self._graph.find(reference, self._kinds)

    def _name(self, reference: Item) -> Item:
        group = self.find(reference)
        return self._graph.name_of(group.link() if group else reference)

    def _name_or_label(self, reference: Item) -> Item:
        """A NIC that lost an unknown group might get the cloud's default group instead."""
        if (name := self._name(reference)).origin != EXPRESSION:
            return name
        title = name.text or "A security group"
        return self._graph.stand_in(title, (name.text or "unknown").rpartition(".")[2], name.at)

    def _of_nic(self, nic: Nic) -> list[Resource]:
        return list(filter(None, map(self.find, nic.groups)))

    def _of_server(self, server: Server) -> list[Resource]:
        return list(dict.fromkeys(group for nic in server.nics for group in self._of_nic(nic)))

    def _keep(self, groups: list[Resource], reason: str) -> None:
        for group in groups:
            self._graph.keep(group, reason)

    def _keep_what_allow_cannot_say(self, server: Server) -> None:
        own = self._of_server(server)
        if any(set(self._of_nic(nic)) != set(own) for nic in server.nics):
            self._keep(own, f"The NICs of {server.resource.title} differ, and allow covers all.")
        if not any(self.groups[group].lets_all_out for group in own):
            self._keep(own, "It limits what goes out, and allow lets everything out.")

    def _opens(self, group: Resource) -> bool:
        return any(
            permit.traffic
            and (any(map(rules.cidr, permit.cidrs)) or any(map(self._is_source, permit.groups)))
            for permit in self.groups[group].ingress
        )

    def _is_source(self, reference: Item) -> bool:
        if (group := self.find(reference)) and group not in self._graph.kept:
            return group in self.members and are_whole_groups(self.members[group], self._servers)
        return bool(group or literal(self._name(reference)))

    def _rules(self, group: Resource) -> Iterator[Rule]:
        for permit in self.groups[group].ingress:
            found = [[cidr] if (cidr := rules.cidr(each)) else [] for each in permit.cidrs]
            sources = [*found, *map(self._sources, permit.groups)]
            yield from rules.exact(permit.owner, permit.traffic, sources, self._graph)

    def _sources(self, reference: Item) -> list[str] | list[Server]:
        group = self.find(reference)
        if group and group not in self._graph.kept:
            return self.members.get(group, [])
        return [name] if (name := literal(self._name(reference))) else []
