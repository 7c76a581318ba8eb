"""VPC firewall rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.kinds.base import ComputeKind
from fleetform.clouds.gcp.names import source_tag, tag_for, tag_prefix
from fleetform.clouds.gcp.relations import place
from fleetform.clouds.shared import rule_text
from fleetform.clouds.terraform import Body, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.engine.owner import Owner
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import INTERRUPTS, NONE, if_dropped
from fleetform.model.resource import Resource, replaces, updates


@dataclass(frozen=True, kw_only=True)
class Firewall(Resource):
    """One rule on one network. It applies to the instances that bear its tag."""

    removal, paced = INTERRUPTS, False

    network: Lookup = replaces()
    allowed: str = updates(effect=INTERRUPTS)  # "tcp:22", "udp:8000-8100", "icmp"
    ranges: frozenset[str] = updates(effect=if_dropped, terraform="source_ranges")
    source_tags: frozenset[Lookup] = updates(effect=if_dropped)
    target_tags: frozenset[str] = updates(effect=if_dropped, terraform="target_tags")
    enabled: bool = updates(True, effect=NONE)

    def firewall_rules(self) -> frozenset[str]:
        protocol, _, ports = self.allowed.partition(":")
        return frozenset(
            rule_text(protocol, ports, each) for each in (*self.ranges, *self.source_tags)
        )

    def usage(self) -> Mapping[str, int]:
        return {"FIREWALLS": 1}


def _arguments(export: Job, rule: Firewall) -> Body:
    protocol, _, ports = rule.allowed.partition(":")
    return {
        "network": data_sources.network(export, rule.network),
        "source_tags": sorted(tag.id for tag in rule.source_tags) or None,
        "allow": block(protocol=protocol, ports=[ports] if ports else None),
    }


def _source(view: View[Catalog], tag: str) -> Lookup:
    """Name a tag of ours after its group or node. If the file has dropped that, the tag tells."""
    prefix = f"{tag_prefix(view.owner)}from-"
    if not tag.startswith(prefix):
        return Lookup(tag)
    known = (name for name in view.fleet.target_names if source_tag(view.owner, name) == tag)
    return Lookup(tag, next(known, tag.removeprefix(prefix).rpartition("-")[0]))


class Firewalls(ComputeKind[Firewall]):
    name, collection = "firewall", "global/firewalls"
    resource = Firewall
    terraform = mapping("firewall", _arguments)

    @classmethod
    def aliases(cls, doc: Doc) -> Iterable[str]:
        """An instance refers to a rule by bearing its tag."""
        mark = cls.mark_of(doc)
        return [tag_for(Owner(mark.fleet, mark.id), mark.address.key)] if mark else []

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Firewall:
        allowed = (
            f"{rule['IPProtocol']}:{','.join(rule.get('ports', []))}".rstrip(":")
            for rule in doc.get("allowed", [])
        )
        return Firewall(
            address=address,
            network=place(view.listing, doc["network"]),
            allowed=" ".join(allowed),
            ranges=frozenset(doc.get("sourceRanges", [])),
            source_tags=frozenset(_source(view, tag) for tag in doc.get("sourceTags", [])),
            target_tags=frozenset(doc.get("targetTags", [])),
            enabled=not doc.get("disabled"),
        )

    def body(self, desired: Firewall) -> Doc:
        protocol, _, ports = desired.allowed.partition(":")
        return {
            "network": desired.network.id,
            "direction": "INGRESS",
            "allowed": [{"IPProtocol": protocol, "ports": [ports] if ports else []}],
            "sourceRanges": sorted(desired.ranges),
            "sourceTags": sorted(tag.id for tag in desired.source_tags),
            "targetTags": sorted(desired.target_tags),
            "disabled": False,
        }

    async def change(self, update: Update[Firewall]) -> None:
        doc = update.found.raw
        body = {"name": doc["name"], **self.body(update.desired)}
        await self.client.write("PATCH", self.path(doc), body)
