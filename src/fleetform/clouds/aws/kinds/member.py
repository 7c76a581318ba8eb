"""Targets of target groups. They take no tags: one is ours if its pool and its interface are."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import cast

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import AwsExport, private_ip
from fleetform.clouds.aws.kinds.base import AwsKind
from fleetform.clouds.aws.kinds.pool import USUAL_DELAY, pool_guard, takes_instances
from fleetform.clouds.aws.kinds.security_group import Permit, vpc_of_group
from fleetform.clouds.aws.kinds.server.instance import interfaces
from fleetform.clouds.shared import together
from fleetform.clouds.terraform import Attr, Body, TerraformMapping
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import (
    BalancerResource,
    Observed,
    ServingMember,
    State,
    replaces,
)


@dataclass(frozen=True, kw_only=True)
class Member(BalancerResource):
    """A node behind its own port, which stays open while the node is replaced."""

    pool: Address = replaces(terraform="target_group_arn")
    nic: Address = replaces()
    port: int = replaces(terraform="port")


@dataclass(frozen=True, kw_only=True)
class ServiceMember(Member, ServingMember):
    """A node in a pool that it shares."""

    def is_admitted_by(self, rule: object) -> bool:
        if not (isinstance(rule, Permit) and isinstance(rule.source, Address)):
            return False
        vpc = vpc_of_group(rule.source)
        return (rule.ports, rule.source) == (str(self.port), pool_guard(self.pool, vpc))


def _arguments(export: AwsExport, member: Member) -> Body:
    if export.pin(member.pool, "instances", takes_instances):
        return {"target_id": Attr(Address(member.address.node, "server"))}
    return {"target_id": private_ip(export, member.nic)}


def _nics(listing: Listing) -> dict[tuple[str, str], Address]:
    """Return our interfaces by VPC and target: an address, or for the first, its instance."""
    nics = {(d["VpcId"], d.get("PrivateIpAddress", "")): m.address for d, m in listing.ours("nic")}
    for doc, _ in listing.ours("server"):
        for nic in interfaces(doc)[:1]:
            if address := listing.address(nic["NetworkInterfaceId"]):
                nics[doc.get("VpcId", ""), doc["InstanceId"]] = address
    return nics


class Members(AwsKind[Member]):
    """Its documents are synthesised from target health. An id is "POOL-ARN TARGET PORT"."""

    name, resource, id_key = "member", Member, "Id"
    terraform = TerraformMapping(
        "aws_lb_target_group_attachment",
        arguments=_arguments,
        import_id=lambda export, found: found.id.replace(" ", ","),
    )

    @classmethod
    async def describe(
        cls, client: Client, listing: Listing, ids: Collection[str] | None = None
    ) -> list[Doc]:
        """AWS has no call that reads several pools."""
        arns = ids and {id_.split()[0] for id_ in ids}
        pools = [
            (d, mark) for d, mark in listing.ours("pool") if not arns or d["TargetGroupArn"] in arns
        ]
        nics = _nics(listing)
        read = partial(client.optional, "elb:DescribeTargetHealth")
        arns = {doc["TargetGroupArn"] for doc, _ in pools}
        replies = await together({arn: read(TargetGroupArn=arn) for arn in arns})
        docs = []
        for pool, mark in pools:
            for doc in replies[pool["TargetGroupArn"]].get("TargetHealthDescriptions", []):
                ip, port = doc["Target"]["Id"], doc["Target"]["Port"]
                if nic := nics.get((pool["VpcId"], ip)):
                    own = Mark(mark.fleet, mark.id, Address(nic.node, cls.name, mark.address.key))
                    id_ = f"{pool['TargetGroupArn']} {ip} {port}"
                    docs.append(doc | {"Id": id_, "Mark": own, "Pool": mark.address, "Nic": nic})
        return docs

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return cast(Mark, doc["Mark"])

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Member]:
        pool, nic, status = doc["Pool"], doc["Nic"], doc["TargetHealth"]["State"]
        sort = Member if pool.node else ServiceMember
        member = sort(address=mark.address, pool=pool, nic=nic, port=doc["Target"]["Port"])
        state = State.GOING if status == "draining" else State.READY
        attached = pool.node in ("", nic.node)
        return cls.observed(member, doc, mark, view, state=state, status=status, attached=attached)

    async def create(self, desired: Member, mark: Mark) -> str:
        arn, ip = self.run.id_of(desired.pool), self.run.live[desired.nic].resource.ip
        if takes_instances(self.run.live[desired.pool]):
            ip = self.run.id_of(Address(desired.address.node, "server"))
        targets = [{"Id": ip, "Port": desired.port}]
        await self.client.write("elb:RegisterTargets", TargetGroupArn=arn, Targets=targets)
        return f"{arn} {ip} {desired.port}"

    async def delete(self, found: Observed[Member]) -> None:
        """Return once the connections have drained, which takes the pool's deregistration delay."""
        arn, ip, port = found.id.split()
        action, targets = "elb:DeregisterTargets", [{"Id": ip, "Port": int(port)}]
        await self.client.remove(action, "InvalidTarget", TargetGroupArn=arn, Targets=targets)
        # A target shows as draining for the whole delay, even with no connection left.
        pool = self.run.live.get(found.resource.pool)
        delay = int((pool and pool.resource.deregistration_delay) or USUAL_DELAY)
        seconds = delay + self.timing.wait
        await self._poller.wait(found.id, lambda now: now is None, "drain", seconds)

    async def is_healthy(self, found: Observed[Member]) -> bool | None:
        now = await self.current(found.id)
        return {"healthy": True, "unhealthy": False}.get(now.status) if now else None

    async def wait_healthy(self, found: Observed[Member], seconds: float) -> None:
        """A new target gets no traffic until it has passed its checks, which takes minutes."""
        pool = self.run.live[found.resource.pool].resource
        # A UDP port fails the default check, which is over TCP. AWS then forwards to all alike.
        is_checked = pool.protocol == "tcp" or pool.health_path or pool.health_port
        good = ("healthy", "unavailable") if is_checked else ("healthy", "unavailable", "unhealthy")
        await self.wait(found.id, lambda now: now.status in good, "be healthy in its pool", seconds)

    async def write_mark(self, found: Observed[Member], mark: Mark | None) -> None:
        """The marks of its pool and its interface speak for it."""
