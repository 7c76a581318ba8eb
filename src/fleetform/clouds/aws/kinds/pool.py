"""Target groups: one for each service, and one for each node's own port."""

from collections.abc import Collection
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView, real_vpc, vpc_key
from fleetform.clouds.aws.client import Client, present
from fleetform.clouds.aws.data_sources import AwsExport, foreign_tags, pinned_name, vpc_id
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import ElbKind
from fleetform.clouds.aws.kinds.security_group import guard_of, vpc_of_group
from fleetform.clouds.aws.tags import tag_list
from fleetform.clouds.terraform import Body, TerraformMapping, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address
from fleetform.model.effects import INTERRUPTS, NONE
from fleetform.model.marks import Mark, to_tags
from fleetform.model.resource import Observed, noted, replaces, updates
from fleetform.spec.fleet import Fleet

DELAY = "deregistration_delay.timeout_seconds"
USUAL_DELAY = "300"


@dataclass(frozen=True, kw_only=True)
class Pool(Taggable):
    """Its key is BALANCER/ENTRY."""

    removal, paced = INTERRUPTS, False

    # Balancing is listed only while such a group exists, so the group must outlast the pool.
    guard: Address = replaces()
    protocol: str = replaces()
    health_path: str = updates("", effect=NONE, setting="health.http")
    health_port: int = updates(0, effect=NONE, setting="health.port")
    port: int = noted(0)  # A node's own, for while its listener is being replaced.
    # Text, as 0 seconds is a value too.
    deregistration_delay: str = updates(
        "", effect=NONE, shared=True, terraform="deregistration_delay"
    )
    target_port: int = 0  # Only a default: each member has its own.

    def usage(self) -> dict[str, int]:
        return {"target groups": 1}


def pool_guard(pool: Address, vpc: str) -> Address:
    """Return the address of the security group of a pool's balancer."""
    return guard_of(pool.key.partition("/")[0], vpc)


def health_check(doc: Doc) -> tuple[str, int]:
    """Return its path, which is empty for TCP, and its port, which is 0 for the target's own."""
    port, is_http = doc.get("HealthCheckPort", ""), doc.get("HealthCheckProtocol") != "TCP"
    return doc.get("HealthCheckPath", "") if is_http else "", int(port) if port.isdecimal() else 0


def takes_instances(pool: Observed[Pool]) -> bool:
    """Only an adopted pool may name its targets by instance, and not by address."""
    return bool(pool.raw.get("TargetType") == "instance")


def _thresholds(found: Observed[Pool]) -> list[int]:
    return [found.raw[f"{word}ThresholdCount"] for word in ("Healthy", "Unhealthy")]


def _arguments(export: AwsExport, pool: Pool) -> Body:
    # The provider's defaults are not those of AWS.
    well, ill = export.pin(pool.address, "thresholds", _thresholds) or (5, 2)
    return {
        "name": pinned_name(export, pool, "TargetGroupName", 32),
        "protocol": pool.protocol.upper(),
        # Each target has a port of its own, and a new default would make a new group.
        "port": export.pin(pool.address, "port", lambda f: f.raw["Port"]) or pool.target_port,
        "target_type": "instance"
        if export.pin(pool.address, "instances", takes_instances)
        else "ip",
        "vpc_id": vpc_id(export, vpc_of_group(pool.guard)),
        "health_check": block(
            protocol="HTTP" if pool.health_path else "TCP",
            path=pool.health_path or None,
            port=str(pool.health_port or "traffic-port"),
            healthy_threshold=well,
            unhealthy_threshold=ill,
        ),
    }


class Pools(ElbKind[Pool]):
    name, resource, id_key = "pool", Pool, "TargetGroupArn"
    name_key = "TargetGroupName"
    terraform = TerraformMapping(
        "aws_lb_target_group", arguments=_arguments, ignored_after_import=foreign_tags
    )

    @classmethod
    async def describe(
        cls, client: Client, listing: Listing, ids: Collection[str] | None = None
    ) -> list[Doc]:
        listed = "elb:DescribeTargetGroups", "TargetGroups"
        if ids is None:
            docs = await client.pages(*listed)
        else:
            docs = await client.by_arn(*listed, "TargetGroupArns", sorted(ids))
        await cls.add_tags(client, (d for d in docs if d.get("Protocol") in ("TCP", "UDP")), ids)
        return docs

    @classmethod
    async def complete(cls, client: Client, fleet: Fleet, ours: list[tuple[Doc, Mark]]) -> None:
        """Attributes take a request each, so they are read only where we have set one."""
        for doc, mark in ours:
            if "deregistration_delay" in mark.notes:
                action = "elb:DescribeTargetGroupAttributes"
                doc |= await client.optional(action, TargetGroupArn=cls.id_of(doc))

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Pool]:
        path, port = health_check(doc)
        pool = Pool(
            address=mark.address,
            guard=pool_guard(mark.address, vpc_key(view, doc["VpcId"])),
            protocol=doc["Protocol"].lower(),
            health_path=path,
            health_port=port,
            deregistration_delay=next(
                (a["Value"] for a in doc.get("Attributes", []) if a["Key"] == DELAY), ""
            ),
        )
        return cls.observed(pool, doc, mark, view, attached=bool(doc.get("LoadBalancerArns")))

    async def create(self, desired: Pool, mark: Mark) -> str:
        reply = await self.create_named(
            "elb:CreateTargetGroup",
            Name=self.free_name(desired.address, 32),
            Protocol=desired.protocol.upper(),
            Port=desired.target_port,
            VpcId=real_vpc(self.run, vpc_of_group(desired.guard)),
            # An address, unlike an instance, can be any NIC's and outlasts a replacement.
            TargetType="ip",
            Tags=tag_list({**desired.default_tags, **to_tags(mark)}),
            **_health(desired),
        )
        return await self.checked(reply["TargetGroups"][0], mark)

    async def change(self, update: Update[Pool]) -> None:
        if update.diffs.keys() & {"health_path", "health_port"}:
            arn = update.found.id
            await self.client.write(
                "elb:ModifyTargetGroup", TargetGroupArn=arn, **_health(update.desired)
            )
        if "deregistration_delay" in update.diffs:
            delay = tag_list({DELAY: update.desired.deregistration_delay or USUAL_DELAY})
            action = "elb:ModifyTargetGroupAttributes"
            await self.client.write(action, TargetGroupArn=update.found.id, Attributes=delay)

    async def delete(self, found: Observed[Pool]) -> None:
        await self.client.remove("elb:DeleteTargetGroup", TargetGroupArn=found.id)


def _health(pool: Pool) -> Doc:
    return present(
        HealthCheckProtocol="HTTP" if pool.health_path else "TCP",
        HealthCheckPath=pool.health_path or None,
        HealthCheckPort=str(pool.health_port or "traffic-port"),
    )
