"""VPC firewall rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import ip_key
from fleetform.clouds.gcp.kinds.base import ComputeKind
from fleetform.clouds.gcp.names import TO_BALANCER, source_tag, tag_for, tag_prefix
from fleetform.clouds.gcp.relations import place, reservation
from fleetform.clouds.shared import rule_text
from fleetform.clouds.terraform import Attr, Body, Code, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.engine.owner import Owner
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import INTERRUPTS, NONE, Effect, if_dropped
from fleetform.model.resource import Resource, replaces, updates

# Where a balancer's proxies and health checks connect from.
GOOGLE_RANGES = frozenset({"35.191.0.0/16", "130.211.0.0/22"})
ANYONE = frozenset({"0.0.0.0/0"})


@dataclass(frozen=True, kw_only=True)
class Firewall(Resource):
    """One rule on one network. It applies to the instances that bear its tag."""

    removal, paced = INTERRUPTS, False

    network: Lookup = replaces()
    allowed: str = updates("", effect=INTERRUPTS)  # "tcp:22", "udp:8000-8100", "icmp"
    ranges: frozenset[str] = updates(effect=if_dropped, terraform="source_ranges")
    source_tags: frozenset[Lookup] = updates(frozenset(), effect=if_dropped)
    target_tags: frozenset[str] = updates(effect=if_dropped, terraform="target_tags")
    enabled: bool = updates(True, effect=NONE)
    denied: str = replaces("")  # A rule has this or `allowed`.
    priority: int | None = updates(None, effect=NONE, terraform="priority")
    # The internal balancer whose address is the rule's only destination.
    balancer: Ref | None = updates(None, effect=NONE)

    @property
    def is_for_balancer(self) -> bool:
        return self.ranges == GOOGLE_RANGES or self.address.key.startswith(f"{TO_BALANCER}/")

    @property
    def is_from_allow(self) -> bool:
        return not (self.denied or self.is_for_balancer)

    def removal_effect(self) -> Effect:
        return NONE if self.denied else INTERRUPTS

    def firewall_rules(self) -> frozenset[str]:
        if self.denied:
            return frozenset()
        protocol, _, ports = self.allowed.partition(":")
        return frozenset(
            rule_text(protocol, ports, each) for each in (*self.ranges, *self.source_tags)
        )

    def usage(self) -> Mapping[str, int]:
        return {"FIREWALLS": 1}


def _arguments(export: Job, rule: Firewall) -> Body:
    protocol, _, ports = (rule.denied or rule.allowed).partition(":")
    return {
        "network": data_sources.network(export, rule.network),
        "destination_ranges": [Code('format("%s/32", {})', Attr(rule.balancer, "address"))]
        if isinstance(rule.balancer, Address)
        else None,
        "source_tags": sorted(tag.id for tag in rule.source_tags) or None,
        "deny" if rule.denied else "allow": block(
            protocol=protocol, ports=[ports] if ports else None
        ),
    }


def _source(view: View[Catalog], tag: str) -> Lookup:
    """Name a tag of ours after its group or node. If the file has dropped that, the tag tells."""
    prefix = f"{tag_prefix(view.owner)}from-"
    if not tag.startswith(prefix):
        return Lookup(tag)
    known = (name for name in view.fleet.target_names if source_tag(view.owner, name) == tag)
    return Lookup(tag, next(known, tag.removeprefix(prefix).rpartition("-")[0]))


def _destination(view: View[Catalog], doc: Doc) -> Ref | None:
    if not (ranges := doc.get("destinationRanges")):
        return None
    subnets = (
        each for each in view.listing.docs("subnet").values() if each["network"] == doc["network"]
    )
    ip = " ".join(ranges).removesuffix("/32")
    held = (view.listing.address(ip_key(ip, subnet["selfLink"])) for subnet in subnets)
    return next(filter(None, held), Lookup(ip))


def _traffic(entries: list[Doc]) -> str:
    return " ".join(
        f"{each['IPProtocol']}:{','.join(each.get('ports', []))}".rstrip(":") for each in entries
    )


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
        return Firewall(
            address=address,
            network=place(view.listing, doc["network"]),
            allowed=_traffic(doc.get("allowed", [])),
            denied=_traffic(doc.get("denied", [])),
            priority=doc.get("priority"),
            balancer=_destination(view, doc),
            ranges=frozenset(doc.get("sourceRanges", [])),
            source_tags=frozenset(_source(view, tag) for tag in doc.get("sourceTags", [])),
            target_tags=frozenset(doc.get("targetTags", [])),
            enabled=not doc.get("disabled"),
        )

    def body(self, desired: Firewall) -> Doc:
        protocol, _, ports = (desired.denied or desired.allowed).partition(":")
        traffic = [{"IPProtocol": protocol, "ports": [ports] if ports else []}]
        ip = desired.balancer and reservation(self.run, desired.balancer)["address"]
        return {
            **({"destinationRanges": [f"{ip}/32"]} if ip else {}),
            **({"priority": desired.priority} if desired.priority else {}),
            "network": desired.network.id,
            "direction": "INGRESS",
            "denied" if desired.denied else "allowed": traffic,
            "sourceRanges": sorted(desired.ranges),
            "sourceTags": sorted(tag.id for tag in desired.source_tags),
            "targetTags": sorted(desired.target_tags),
            "disabled": False,
        }

    async def change(self, update: Update[Firewall]) -> None:
        doc = update.found.raw
        body = {"name": doc["name"], **self.body(update.desired)}
        await self.client.write("PATCH", self.path(doc), body)
