"""Network Load Balancers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from fleetform.clouds.aws.catalog import AwsObservation, AwsView, ref, vpc_key
from fleetform.clouds.aws.client import Client, present
from fleetform.clouds.aws.data_sources import (
    AwsExport,
    allocation_id,
    foreign_tags,
    group_ids,
    pinned_name,
    subnet_id,
)
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import ElbKind
from fleetform.clouds.aws.kinds.floating_ip import address_claim
from fleetform.clouds.aws.kinds.listener import listeners_of
from fleetform.clouds.aws.kinds.security_group import guard_of
from fleetform.clouds.aws.tags import tag_list
from fleetform.clouds.networks import own_or
from fleetform.clouds.terraform import Body, TerraformMapping, block
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import LOSES, NONE, if_dropped
from fleetform.model.marks import Mark, to_tags
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Protectable, State, replaces, updates
from fleetform.spec.fleet import Fleet

CROSS_ZONE = "load_balancing.cross_zone.enabled"
STATES = {"provisioning": State.BUSY, "failed": State.FAILED}
FOREIGN_FIX = "Delete those listeners, or move them to another balancer."


@dataclass(frozen=True, kw_only=True)
class Balancer(Protectable, Taggable):
    removal = LOSES
    vpc: str = replaces()
    public: bool = replaces(False)
    ip: Lookup | str = replaces("")
    subnets: frozenset[Lookup] = updates(effect=if_dropped)
    security_groups: frozenset[Ref] = updates(effect=if_dropped, shared=True)
    # Without it, a node's own port would answer in that node's zone alone.
    cross_zone: bool = updates(True, effect=NONE, terraform="enable_cross_zone_load_balancing")
    # Wanted only to force a new balancer: a zone's subnet must leave first, and the last cannot.
    only_subnet: Lookup | None = replaces(None)

    def loss(self) -> str:
        """AWS gives a balancer its name and addresses, and nobody can hold them without it."""
        return "its DNS name" if self.ip else "its DNS name and addresses"

    def references(self) -> set[Address]:
        """Balancers are listed only while such a group exists, even one that is not attached."""
        return super().references() | {guard_of(self.address.key, self.vpc)}

    def claims(self) -> tuple[str, ...]:
        return (address_claim(str(self.ip)),) if self.ip else ()

    def usage(self) -> dict[str, int]:
        return {"load balancers": 1}

    def shown_to_peers(self) -> bool:
        return True


def held_addresses(doc: Doc) -> list[Doc]:
    zones = doc.get("AvailabilityZones", [])
    return [
        a for zone in zones for a in zone.get("LoadBalancerAddresses", []) if "AllocationId" in a
    ]


def _arguments(export: AwsExport, balancer: Balancer) -> Body:
    ids = [subnet_id(export, each) for each in sorted(balancer.subnets, key=lambda each: each.id)]
    ids = [each for index, each in enumerate(ids) if each not in ids[:index]]
    held = allocation_id(balancer.ip) if isinstance(balancer.ip, Lookup) else None
    return {
        "name": pinned_name(export, balancer, "LoadBalancerName", 32),
        "load_balancer_type": "network",
        "internal": not balancer.public,
        "subnets": None if held else ids,
        "security_groups": group_ids(export, balancer, balancer.vpc),
        "subnet_mapping": block(subnet_id=ids[0], allocation_id=held) if held else None,
    }


def _differs(export: AwsExport, found: Observed[Balancer]) -> Iterator[str]:
    yield from foreign_tags(export, found)
    # An endpoint that does not show it, such as moto, leaves the provider to assume a change.
    if all(each["Key"] != "dns_record.client_routing_policy" for each in found.raw["Attributes"]):
        yield from ("dns_record_client_routing_policy", "enable_zonal_shift")


class Balancers(ElbKind[Balancer]):
    name, resource, id_key = "load_balancer", Balancer, "LoadBalancerArn"
    name_key = "LoadBalancerName"
    terraform = TerraformMapping("aws_lb", arguments=_arguments, ignored_after_import=_differs)

    @classmethod
    async def describe(
        cls, client: Client, listing: Listing, ids: Collection[str] | None = None
    ) -> list[Doc]:
        listed = await client.pages("elb:DescribeLoadBalancers", "LoadBalancers")
        docs = [doc for doc in listed if doc["Type"] == "network"]
        await cls.add_tags(client, docs, ids)
        return docs

    @classmethod
    async def complete(cls, client: Client, fleet: Fleet, ours: list[tuple[Doc, Mark]]) -> None:
        for doc, _ in ours:
            action = "elb:DescribeLoadBalancerAttributes"
            doc |= await client.optional(action, LoadBalancerArn=cls.id_of(doc))

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Balancer]:
        subnets = [
            own_or(view.listing, view.catalog.subnet_by_id(z["SubnetId"]))
            for z in doc.get("AvailabilityZones", [])
        ]
        held = (Lookup(each["AllocationId"], each["IpAddress"]) for each in held_addresses(doc))
        balancer = Balancer(
            address=mark.address,
            vpc=vpc_key(view, doc["VpcId"]),
            public=doc.get("Scheme") != "internal",
            ip=next(held, ""),
            subnets=frozenset(subnets),
            only_subnet=subnets[0] if len(subnets) == 1 else None,
            security_groups=frozenset(ref(view, id_) for id_ in doc.get("SecurityGroups", [])),
            cross_zone={"Key": CROSS_ZONE, "Value": "true"} in doc.get("Attributes", []),
        )
        status = doc["State"]["Code"]
        return cls.observed(
            balancer,
            doc,
            mark,
            view,
            state=STATES.get(status, State.READY),
            status=status,
            fault=doc["State"].get("Reason", ""),
            created=doc.get("CreatedTime", ""),
        )

    @classmethod
    def check(cls, change: Change, seen: AwsObservation) -> Iterator[Problem]:
        for diff in change.diffs if not change.removes else ():
            if diff.name == "security_groups" and not (diff.old and diff.new):
                yield Problem(
                    f"{change.address} cannot {'lose' if diff.old else 'gain'} security groups",
                    "On AWS, a balancer has some for all its life, or else none.",
                    "Undo the edit, or add a balancer with another name.",
                    seen.fleet.locate("load_balancers", change.address.key, "security_groups"),
                )

    @classmethod
    def check_removal(cls, change: Change, seen: AwsObservation) -> Iterator[Problem]:
        if ports := seen.findings.foreign_ports.get(change.address.key):
            yield Problem(
                f"{change.address} has parts that are not this fleet's",
                f"The plan would {change.action} it ({change.reason}), "
                f"and with it {_listeners_on(ports)}.",
                FOREIGN_FIX,
            )

    async def create(self, desired: Balancer, mark: Mark) -> str:
        reply = await self.create_named(
            "elb:CreateLoadBalancer",
            Name=self.free_name(desired.address, 32),
            Type="network",
            Scheme="internet-facing" if desired.public else "internal",
            SubnetMappings=_mappings(self.run.id_of, desired),
            # A balancer that starts without a security group can never have one.
            **present(SecurityGroups=sorted(map(self.run.id_of, desired.security_groups)) or None),
            Tags=tag_list({**desired.default_tags, **to_tags(mark)}),
        )
        return await self.checked(reply["LoadBalancers"][0], mark)

    async def change(self, update: Update[Balancer]) -> None:
        arn, diffs = update.found.id, update.diffs
        if "subnets" in diffs:
            await self._move(update)
        if diff := diffs.get("security_groups"):
            ids = sorted(map(self.run.id_of, diff.new))
            await self.client.write(
                "elb:SetSecurityGroups", LoadBalancerArn=arn, SecurityGroups=ids
            )
        if "cross_zone" in diffs:
            action, on = "elb:ModifyLoadBalancerAttributes", tag_list({CROSS_ZONE: "true"})
            await self.client.write(action, LoadBalancerArn=arn, Attributes=on)

    async def _move(self, update: Update[Balancer]) -> None:
        """Within one zone, the old subnet must be gone before the new one comes."""
        arn, desired, known = update.found.id, update.desired, self.run.catalog.subnets
        has = {
            z["ZoneName"]: own_or(self.run.listing, Lookup(z["SubnetId"]))
            for z in update.found.raw["AvailabilityZones"]
        }
        wants = {known[each.id]["AvailabilityZone"]: each for each in desired.subnets}
        steps = [has]
        for zone in sorted(zone for zone in has if wants.get(zone, has[zone]) != has[zone]):
            steps.append(wants | steps[-1])  # New zones come first, and keep it serving.
            steps.append({other: each for other, each in steps[-1].items() if other != zone})
            steps.append(steps[-1] | {zone: wants[zone]})
        for before, step in pairwise([*steps, wants]):
            if step != before:
                mappings = _mappings(
                    self.run.id_of, replace(desired, subnets=frozenset(step.values()))
                )
                await self.client.write(
                    "elb:SetSubnets", LoadBalancerArn=arn, SubnetMappings=mappings
                )

    async def delete(self, found: Observed[Balancer]) -> None:
        """Listeners go with their balancer, and others may have added some since the plan."""
        listed = await listeners_of(self.client, found.id)
        if ports := [d["Port"] for d in listed if not self.is_ours(d["ListenerArn"])]:
            raise CloudError(f"deleting it would take {_listeners_on(ports)}", fix=FOREIGN_FIX)
        await self.client.remove("elb:DeleteLoadBalancer", LoadBalancerArn=found.id)
        await self.gone(found.id)


def _listeners_on(ports: Collection[int]) -> str:
    return f"the listeners that others added (port {', '.join(map(str, sorted(ports)))})"


def _mappings(id_of: Callable[[Ref], str], balancer: Balancer) -> list[Doc]:
    held = balancer.ip.id if isinstance(balancer.ip, Lookup) else None
    ids = sorted(map(id_of, balancer.subnets))
    return [present(SubnetId=id_, AllocationId=held) for id_ in ids]
