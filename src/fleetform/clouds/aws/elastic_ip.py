"""Elastic IPs. Each leads to an interface, so it stays put while the server is replaced."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.shared import failed
from fleetform.engine.cloud import Update
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark, to_tags
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Location, Problem
from fleetform.model.resource import Observed, Resource, noted, replaces, updates

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws


@dataclass(frozen=True, kw_only=True)
class ElasticIp(Resource):
    setting = "floating_ip"

    ip: Lookup | None = replaces(None, setting="floating_ip")
    # Only ever wanted as True, so that naming our own address borrows it, and never the reverse.
    allocated: bool | None = replaces(None, setting="floating_ip")
    borrowed: bool = noted(False, setting="floating_ip")
    nic: Ref | None = updates(None, setting="floating_ip")

    def claims(self) -> tuple[str, ...]:
        own = (public_claim(self.nic),) if isinstance(self.nic, Address) else ()
        return (*own, address_claim(self.ip.name)) if self.ip else own

    def usage(self) -> dict[str, int]:
        return {"elastic ips": 1} if self.allocated else {}


def public_claim(nic: Address) -> str:
    return f"the public address of {nic}"


def address_claim(ip: str) -> str:
    return f"the address {ip}"


def borrow(cloud: "Aws", ip: str, node: str, at: Location) -> Lookup:
    held = cloud.catalog.elastic_ip(ip, at)
    owner = cloud.addresses.get(held.id)
    if owner and owner.node != node and cloud.live[owner].resource.allocated:
        cause = f"It was allocated for {owner.node}, and is released when that lets go of it."
        fix = f"First give {owner.node} floating_ip: {{address: {ip}}} for one apply."
        return failed(ip, f"Cannot borrow the address {ip}", cause, fix, at)
    return held


class ElasticIps(Ec2Kind[ElasticIp]):
    name = "floating_ip"
    action, key = "ec2:DescribeAddresses", "Addresses"
    id_key, id_filter = "AllocationId", "allocation-id"

    def read(self, doc: Doc, mark: Mark) -> Observed[ElasticIp]:
        nic = doc.get("NetworkInterfaceId")
        address = ElasticIp(
            address=mark.address,
            ip=Lookup(doc["AllocationId"], doc["PublicIp"]),
            allocated="borrowed" not in mark.notes,
            nic=self.cloud.ref(nic) if nic else None,
        )
        return self.found(address, doc, mark, attached=bool(nic))

    def check(self, change: Change) -> Iterator[Problem]:
        found, moves = change.found, any(diff.name == "nic" for diff in change.diffs)
        if not (found and moves and change.action is Action.UPDATE):
            return
        held = found.resource
        if isinstance(held, ElasticIp) and not held.allocated and isinstance(held.nic, Lookup):
            yield Problem(
                f"{change.address} cannot have {address_claim(str(held.ip))}",
                f"It is borrowed, and now leads to {held.nic}, which is not part of this fleet.",
                "Take it out of the file, or disassociate it yourself.",
                self.cloud.nodes[change.address.node].locate("floating_ip"),
            )

    async def create(self, desired: ElasticIp, mark: Mark) -> str:
        if desired.ip:
            await self.retag(desired.ip.id, to_tags(mark), ())
            return desired.ip.id
        name = {"Name": f"{self.cloud.fleet.name}-{desired.address.node}"}
        tags = specification("elastic-ip", mark, name)
        reply = await self.api.create("ec2:AllocateAddress", Domain="vpc", TagSpecifications=tags)
        return str(reply["AllocationId"])

    async def change(self, update: Update[ElasticIp]) -> None:
        if "nic" in update.diffs and update.desired.nic:
            await self._disassociate(update.found.raw)
            nic = self.cloud.id_of(update.desired.nic)
            # Not repeated blindly: a second request would fail on the first one's work.
            await self.api.create(
                "ec2:AssociateAddress",
                AllocationId=update.found.id,
                NetworkInterfaceId=nic,
                AllowReassociation=False,
            )
            await self.wait(
                update.found.id, lambda f: f.raw.get("NetworkInterfaceId") == nic, "be associated"
            )

    async def _disassociate(self, doc: Doc) -> None:
        if association := doc.get("AssociationId"):
            await self.api.remove("ec2:DisassociateAddress", AssociationId=association)

    async def delete(self, found: Observed[ElasticIp]) -> None:
        now = await self.current(found.id) or found
        borrowed = "borrowed" in found.mark.notes
        if not borrowed or isinstance(now.resource.nic, Address):
            await self._disassociate(now.raw)
        if borrowed:
            await self.write_mark(now, None)
        else:
            await self.api.remove("ec2:ReleaseAddress", AllocationId=found.id)
        await self.gone(found.id)
