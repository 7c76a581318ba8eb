"""Targets. They take no tags: one is ours if it is our interface's address in our pool."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fleetform.clouds.shared import together
from fleetform.engine.cloud import Kind
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, Resource, State, replaces

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws


@dataclass(frozen=True, kw_only=True)
class Target(Resource):
    """A node behind its own port, which stays open while the node is replaced."""

    pool: Address = replaces()
    nic: Address = replaces()
    port: int = replaces()


@dataclass(frozen=True, kw_only=True)
class Member(Target):
    """A node in a pool that it shares."""

    serves = True


class Members(Kind[Target]):
    """An id is "POOL-ARN IP PORT"."""

    def __init__(self, cloud: "Aws") -> None:
        super().__init__(cloud.calls)
        self.cloud, self.api = cloud, cloud.api

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[Target]]:
        arns = ids and {id_.split()[0] for id_ in ids}
        live = (
            f
            for f in self.cloud.live.values()
            if f.address.kind != "pool" or not arns or f.id in arns
        )
        return {found.id: found for found in await self.among(live)}

    async def among(self, found: Iterable[Observed[Any]]) -> list[Observed[Target]]:
        """Return the members of these pools. AWS has no call that reads several pools."""
        pools, nics = {}, {}
        for each in found:
            if each.address.kind == "pool":
                pools[each.id] = each
            elif each.address.kind == "nic":
                nics[each.raw["VpcId"], each.resource.ip] = each.address
        read, action = self.cloud.pools.optional, "elb:DescribeTargetHealth"
        replies = await together({arn: read(action, TargetGroupArn=arn) for arn in pools})
        members = []
        for arn, pool in pools.items():
            for doc in replies[arn].get("TargetHealthDescriptions", []):
                ip, port = doc["Target"]["Id"], doc["Target"]["Port"]
                if nic := nics.get((pool.raw["VpcId"], ip)):
                    address = Address(nic.node, "member", pool.address.key)
                    sort = Target if pool.address.node else Member
                    status = doc["TargetHealth"]["State"]
                    members.append(
                        Observed(
                            resource=sort(address=address, pool=pool.address, nic=nic, port=port),
                            id=f"{arn} {ip} {port}",
                            mark=Mark(pool.mark.fleet, pool.mark.id, address),
                            state=State.GOING if status == "draining" else State.READY,
                            status=status,
                            attached=pool.address.node in ("", nic.node),
                        )
                    )
        return members

    async def create(self, desired: Target, mark: Mark) -> str:
        arn, ip = self.cloud.id_of(desired.pool), self.cloud.live[desired.nic].resource.ip
        targets = [{"Id": ip, "Port": desired.port}]
        await self.api.write("elb:RegisterTargets", TargetGroupArn=arn, Targets=targets)
        return f"{arn} {ip} {desired.port}"

    async def delete(self, found: Observed[Target]) -> None:
        """Return once the connections have drained, which takes the pool's deregistration delay."""
        arn, ip, port = found.id.split()
        action, targets = "elb:DeregisterTargets", [{"Id": ip, "Port": int(port)}]
        await self.api.remove(action, "InvalidTarget", TargetGroupArn=arn, Targets=targets)
        await self.gone(found.id)

    async def write_mark(self, found: Observed[Target], mark: Mark | None) -> None:
        """The marks of its pool and its interface speak for it."""
