"""A loaded fleet file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetform.model.address import is_surge, surge_key
from fleetform.model.problems import Location
from fleetform.model.renames import Renames
from fleetform.spec.clashes import check_clashes
from fleetform.spec.dialect import Dialect
from fleetform.spec.members import Member, place
from fleetform.spec.node import Node
from fleetform.spec.report import Report
from fleetform.spec.secrets import Secrets
from fleetform.spec.settings.balancer import LoadBalancer
from fleetform.spec.settings.layout import Group, Rollout
from fleetform.spec.settings.network import Network
from fleetform.spec.shape import Shape
from fleetform.spec.tree import Item


@dataclass(frozen=True, eq=False)
class Fleet:
    name: str
    id: str | None
    cloud: str
    profile: str | None
    region: str | None
    project: str | None
    default_tags: Mapping[str, str]
    vars: Mapping[str, Any] = field(repr=False)
    paths: tuple[Path, ...]
    included: frozenset[Path]
    """The files that `{file:}` names."""
    groups: dict[str, Group]
    load_balancers: dict[str, LoadBalancer]
    networks: dict[str, Network]
    secrets: Secrets = field(repr=False)
    notes: tuple[str, ...]
    """Remarks on the file, for each plan to show."""
    source: Item = field(repr=False)
    members: Mapping[str, Member] = field(repr=False)
    idle_sources: frozenset[str] = field(repr=False)
    """What the firewall rules of groups without nodes let in."""
    shapes: Mapping[str, Shape] = field(repr=False)
    """Each group's settings, before any node's overrides."""
    default_rollout: Rollout = field(repr=False)
    """The rollout of nodes whose own lines have left the file."""
    dialects: Sequence[Dialect] = field(repr=False)
    """The clouds that it was loaded with, for loading it again."""
    renames: Renames = field(default_factory=Renames, repr=False)
    _built: dict[tuple[str, str | None], Node] = field(default_factory=dict, repr=False)
    _layouts: dict[tuple[str | None, ...], dict[str, Node]] = field(
        default_factory=dict, repr=False
    )

    def locate(self, *path: str | int) -> Location:
        """Return where a value was typed, as in `locate("groups", "app", "count")`."""
        return self.source.locate(*path)

    def redact(self, text: str) -> str:
        """Hide the fleet's secrets in a text."""
        return self.secrets.redact(text)

    def nodes(self, placed: Mapping[str, str] = {}) -> dict[str, Node]:
        """Return the nodes in natural order. `placed` has the zones of those that exist."""
        report = Report(self.secrets)
        nodes = self.expand(placed, report)
        report.raise_any()
        return nodes

    def targets(self, names: tuple[str, ...]) -> list[str]:
        """Return the nodes that a list of groups and nodes stands for, in natural order."""
        return [
            key for key, member in self.members.items() if key in names or member.group in names
        ]

    @cached_property
    def target_names(self) -> frozenset[str]:
        """The groups and named nodes, which balancers and firewall rules may name."""
        return frozenset({*self.source.get("groups").map, *self.source.get("nodes").map})

    def with_surge(self, groups: Iterable[str]) -> "Fleet":
        """Return the fleet with these groups' temporary nodes, numbered on from their last."""
        members = dict(self.members)
        for name in groups:
            last = max(m.number or 0 for m in self.members.values() if m.group == name)
            for number in range(1, self.groups[name].rollout.surge + 1):
                key, at = surge_key(name, number), self.locate("groups", name)
                members[key] = Member(key, name, last + number, self.shapes[name], at)
        return replace(self, members=members, _built=dict(self._built), _layouts={})

    def has(self, name: str) -> bool:
        """Whether this is the name of a group or of any node."""
        return name in self.target_names or name in self.members

    def expand(self, placed: Mapping[str, str], report: Report) -> dict[str, Node]:
        zones = place(self.members, placed) if self._is_spread or not self._layouts else {}
        layout = tuple(zones.values()) if self._is_spread else ()
        if layout in self._layouts:
            return self._layouts[layout]
        built = (self._node(self.members[key], zone, report) for key, zone in zones.items())
        nodes = {node.key: node for node in built if node}
        check_clashes(nodes.values(), report)
        if not report.problems:
            assert len(nodes) == len(self.members), "A node that is left out would be deleted."
            self._layouts[layout] = nodes
            self._built.update(((node.key, node.zone), node) for node in nodes.values())
        return nodes

    @cached_property
    def _is_spread(self) -> bool:
        return any(group.zones for group in self.groups.values())

    def _node(self, member: Member, zone: str | None, report: Report) -> Node | None:
        if known := self._built.get((member.key, zone)):
            return known
        if report.template_budget.runaways:  # The file is refused, so the other nodes can wait.
            return None
        values = {
            "fleet": self.name,
            "group": member.group,
            "node": member.key.replace("+", "-surge-"),
            "number": member.number,
            "zone": zone,
            "vars": self.vars,
        }
        prepared = member.shape.prepare(zone, report)
        settings = prepared.render(values, report)
        if settings is None:
            return None
        if is_surge(member.key):  # It is there to be deleted again.
            settings = settings.model_copy(update=dict.fromkeys(settings.guards))
        return Node(
            key=member.key,
            group=member.group,
            number=member.number,
            name=settings.name,
            zone=zone,
            rollout=member.shape.rollout,
            settings=settings,
            overrides=member.shape.overrides,
            source=prepared.source,
            values=values,
            secrets=self.secrets,
        )
