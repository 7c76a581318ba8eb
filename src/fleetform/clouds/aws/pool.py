"""Target groups: one for each service, and one for each node's own port."""

from collections.abc import Collection
from dataclasses import dataclass

from fleetform.clouds.aws.api import Doc, present
from fleetform.clouds.aws.kind import ElbKind
from fleetform.clouds.aws.tags import tag_list
from fleetform.engine.cloud import Update
from fleetform.model.address import Address
from fleetform.model.marks import Mark, to_tags
from fleetform.model.resource import Observed, Resource, noted, replaces, updates

GUARD_PREFIX = "balancer/"


def guard_of(balancer: str, vpc: str) -> Address:
    """Return the address of a balancer's security group."""
    return Address("", "security_group", f"{GUARD_PREFIX}{balancer}@{vpc}")


@dataclass(frozen=True, kw_only=True)
class Pool(Resource):
    """Its key is BALANCER/ENTRY."""

    # Balancing is listed only while such a group exists, so the group must outlast the pool.
    guard: Address = replaces()
    protocol: str = replaces()
    health_path: str = updates("")
    health_port: int = updates(0)
    port: int = noted(0)  # A node's own, for while its listener is being replaced.
    target_port: int = 0  # Only a default: each member has its own.

    def usage(self) -> dict[str, int]:
        return {"target groups": 1}


class Pools(ElbKind[Pool]):
    name, id_key = "pool", "TargetGroupArn"
    in_region = 0

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        listed = await self.api.pages("elb:DescribeTargetGroups", "TargetGroups")
        self.in_region = len(listed)
        return await self.with_tags([d for d in listed if d.get("Protocol") in ("TCP", "UDP")], ids)

    def read(self, doc: Doc, mark: Mark) -> Observed[Pool]:
        port, http = doc.get("HealthCheckPort", ""), doc.get("HealthCheckProtocol") != "TCP"
        pool = Pool(
            address=mark.address,
            guard=guard_of(mark.address.key.partition("/")[0], doc["VpcId"]),
            protocol=doc["Protocol"].lower(),
            health_path=doc.get("HealthCheckPath", "") if http else "",
            health_port=int(port) if port.isdecimal() else 0,
        )
        return self.found(pool, doc, mark, attached=bool(doc.get("LoadBalancerArns")))

    async def create(self, desired: Pool, mark: Mark) -> str:
        reply = await self.create_named(
            "elb:CreateTargetGroup",
            Name=self.cloud_name(desired.address, 32),
            Protocol=desired.protocol.upper(),
            Port=desired.target_port,
            VpcId=desired.guard.key.rpartition("@")[2],
            # An address, unlike an instance, can be any NIC's and outlasts a replacement.
            TargetType="ip",
            Tags=tag_list(to_tags(mark)),
            **_health(desired),
        )
        return await self.checked(reply["TargetGroups"][0], mark)

    async def change(self, update: Update[Pool]) -> None:
        if update.diffs.keys() & {"health_path", "health_port"}:
            arn = update.found.id
            await self.api.write(
                "elb:ModifyTargetGroup", TargetGroupArn=arn, **_health(update.desired)
            )

    async def delete(self, found: Observed[Pool]) -> None:
        await self.api.remove("elb:DeleteTargetGroup", TargetGroupArn=found.id)


def _health(pool: Pool) -> Doc:
    return present(
        HealthCheckProtocol="HTTP" if pool.health_path else "TCP",
        HealthCheckPath=pool.health_path or None,
        HealthCheckPort=str(pool.health_port or "traffic-port"),
    )
