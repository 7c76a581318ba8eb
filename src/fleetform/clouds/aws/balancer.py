"""Network Load Balancers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fleetform.clouds.aws.api import Doc, present
from fleetform.clouds.aws.elastic_ip import address_claim
from fleetform.clouds.aws.kind import ElbKind
from fleetform.clouds.aws.tags import tag_list
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model.address import Lookup, Ref
from fleetform.model.marks import Mark, to_tags
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, State, replaces, updates

CROSS_ZONE = "load_balancing.cross_zone.enabled"
STATES = {"provisioning": State.BUSY, "failed": State.FAILED}
FOREIGN_FIX = "Delete those listeners, or move them to another balancer."


@dataclass(frozen=True, kw_only=True)
class Balancer(Resource):
    vpc: str = replaces()
    public: bool = replaces(False)
    ip: Lookup | str = replaces("")
    subnets: frozenset[Lookup] = updates()
    security_groups: frozenset[Ref] = updates(shared=True)
    # Without it, a node's own port would answer in that node's zone alone.
    cross_zone: bool = updates(True)

    def claims(self) -> tuple[str, ...]:
        return (address_claim(str(self.ip)),) if self.ip else ()

    def usage(self) -> dict[str, int]:
        return {"load balancers": 1}


def held_addresses(doc: Doc) -> list[Doc]:
    zones = doc.get("AvailabilityZones", [])
    return [
        a for zone in zones for a in zone.get("LoadBalancerAddresses", []) if "AllocationId" in a
    ]


class Balancers(ElbKind[Balancer]):
    name, id_key = "load_balancer", "LoadBalancerArn"
    in_region = 0

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        listed = await self.api.pages("elb:DescribeLoadBalancers", "LoadBalancers")
        docs = [doc for doc in listed if doc["Type"] == "network"]
        self.in_region = len(docs)
        return await self.with_tags(docs, ids)

    async def complete(self, docs: list[Doc]) -> None:
        for doc in docs:
            action = "elb:DescribeLoadBalancerAttributes"
            doc |= await self.optional(action, LoadBalancerArn=doc[self.id_key])

    def read(self, doc: Doc, mark: Mark) -> Observed[Balancer]:
        subnets = (zone["SubnetId"] for zone in doc.get("AvailabilityZones", []))
        held = (Lookup(each["AllocationId"], each["IpAddress"]) for each in held_addresses(doc))
        balancer = Balancer(
            address=mark.address,
            vpc=doc["VpcId"],
            public=doc.get("Scheme") != "internal",
            ip=next(held, ""),
            subnets=frozenset(map(self.cloud.catalog.subnet_by_id, subnets)),
            security_groups=frozenset(map(self.cloud.ref, doc.get("SecurityGroups", []))),
            cross_zone={"Key": CROSS_ZONE, "Value": "true"} in doc.get("Attributes", []),
        )
        status = doc["State"]["Code"]
        return self.found(
            balancer,
            doc,
            mark,
            state=STATES.get(status, State.READY),
            status=status,
            fault=doc["State"].get("Reason", ""),
            created=doc.get("CreatedTime", ""),
        )

    async def create(self, desired: Balancer, mark: Mark) -> str:
        reply = await self.create_named(
            "elb:CreateLoadBalancer",
            Name=self.cloud_name(desired.address, 32),
            Type="network",
            Scheme="internet-facing" if desired.public else "internal",
            SubnetMappings=_mappings(desired),
            # A balancer that starts without a security group can never have one.
            SecurityGroups=sorted(map(self.cloud.id_of, desired.security_groups)),
            Tags=tag_list(to_tags(mark)),
        )
        return await self.checked(reply["LoadBalancers"][0], mark)

    async def change(self, update: Update[Balancer]) -> None:
        arn, diffs = update.found.id, update.diffs
        if "subnets" in diffs:
            mappings = _mappings(update.desired)
            await self.api.write("elb:SetSubnets", LoadBalancerArn=arn, SubnetMappings=mappings)
        if diff := diffs.get("security_groups"):
            ids = sorted(map(self.cloud.id_of, diff.new))
            await self.api.write("elb:SetSecurityGroups", LoadBalancerArn=arn, SecurityGroups=ids)
        if "cross_zone" in diffs:
            action, on = "elb:ModifyLoadBalancerAttributes", tag_list({CROSS_ZONE: "true"})
            await self.api.write(action, LoadBalancerArn=arn, Attributes=on)

    def check_removal(self, change: Change) -> Iterator[Problem]:
        if ports := self.cloud.listeners.foreign_ports.get(change.address.key):
            yield Problem(
                f"{change.address} has parts that are not this fleet's",
                f"The plan would {change.action} it ({change.reason}), "
                f"and with it {_listeners_on(ports)}.",
                FOREIGN_FIX,
            )

    async def delete(self, found: Observed[Balancer]) -> None:
        """Listeners go with their balancer, and others may have added some since the plan."""
        listed = await self.cloud.listeners.of(found.id)
        if ports := [d["Port"] for d in listed if d["ListenerArn"] not in self.cloud.addresses]:
            raise CloudError(f"deleting it would take {_listeners_on(ports)}", fix=FOREIGN_FIX)
        await self.api.remove("elb:DeleteLoadBalancer", LoadBalancerArn=found.id)
        await self.gone(found.id)


def _listeners_on(ports: list[int]) -> str:
    return f"the listeners that others added (port {', '.join(map(str, sorted(ports)))})"


def _mappings(balancer: Balancer) -> list[Doc]:
    held = balancer.ip.id if isinstance(balancer.ip, Lookup) else None
    ids = sorted(subnet.id for subnet in balancer.subnets)
    return [present(SubnetId=id_, AllocationId=held) for id_ in ids]
