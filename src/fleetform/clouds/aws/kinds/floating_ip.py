"""Elastic IPs. Each leads to an interface, so it stays put while the server is replaced."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from fleetform.clouds.aws.catalog import AwsObservation, AwsView, ref
from fleetform.clouds.aws.data_sources import (
    AwsExport,
    allocation_id,
    foreign_tags,
    part_tags,
)
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.shared import failed
from fleetform.clouds.terraform import Attr, Body, ExportedResource, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import if_dropped
from fleetform.model.marks import Mark, to_tags
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Location, Problem
from fleetform.model.resource import Observed, PublicAddress, noted, replaces, updates


@dataclass(frozen=True, kw_only=True)
class ElasticIp(PublicAddress, Taggable):
    setting = "floating_ip"

    ip: Lookup | None = replaces(None, setting="floating_ip")
    # Only ever wanted as True, so that naming our own address borrows it, and never the reverse.
    allocated: bool | None = replaces(None, setting="floating_ip")
    borrowed: bool = noted(False, setting="floating_ip")
    nic: Ref | None = updates(None, effect=if_dropped, setting="floating_ip")
    tags: Mapping[str, str] = field(default_factory=dict)  # The node's metadata, to start with.

    def loss(self) -> str:
        return super().loss() if self.allocated else ""

    def claims(self) -> tuple[str, ...]:
        own = (public_claim(self.nic),) if isinstance(self.nic, Address) else ()
        return (*own, address_claim(self.ip.name)) if self.ip else own

    def usage(self) -> dict[str, int]:
        return {"elastic ips": 1} if self.allocated else {}


def public_claim(nic: Address) -> str:
    return f"the public address of {nic}"


def address_claim(ip: str) -> str:
    return f"the address {ip}"


def borrow(view: AwsView, ip: str, node: str, at: Location) -> Lookup:
    held = view.catalog.elastic_ip(ip, at)
    owner = view.listing.address(held.id)
    if owner and owner.node != node and view.live[owner].resource.allocated:
        cause = f"It was allocated for {owner.node}, and is released when that lets go of it."
        fix = f"First give {owner.node} floating_ip: {{address: {ip}}} for one apply."
        return failed(ip, f"Cannot borrow the address {ip}", cause, fix, at)
    return held


def _arguments(export: AwsExport, ip: ElasticIp) -> Body | None:
    export.pin(ip.address, "address", lambda f: f.resource.allocated and f.raw["PublicIp"])
    if ip.ip and not _is_own(export, ip):
        return None
    usual = f"{export.view.fleet.name}-{ip.address.node}"
    return {"domain": "vpc", "tags": part_tags(export, ip, usual)}


def _is_own(export: AwsExport, ip: ElasticIp) -> bool:
    """A file may write down the address that Terraform already manages for it."""
    if ip.ip and not export.view.live and export.recall(ip.address, "address") == str(ip.ip):
        export.keep(ip.address, "address", str(ip.ip))
        return True
    return False


def _association(export: AwsExport, ip: ElasticIp) -> Iterator[ExportedResource]:
    found = export.view.live.get(ip.address)
    held = allocation_id(ip.ip) if ip.ip and not _is_own(export, ip) else Attr(ip.address)
    assert isinstance(ip.nic, Address)
    yield ExportedResource(
        "aws_eip_association",
        ip.address._replace(kind="association"),
        {"allocation_id": held, "network_interface_id": Attr(ip.nic)},
        found.raw.get("AssociationId", "") if found else "",
    )


class ElasticIps(Ec2Kind[ElasticIp]):
    name, resource = "floating_ip", ElasticIp
    action, key = "ec2:DescribeAddresses", "Addresses"
    id_key, id_filter = "AllocationId", "allocation-id"
    terraform = TerraformMapping(
        "aws_eip", arguments=_arguments, ignored_after_import=foreign_tags, companions=_association
    )

    @classmethod
    def aliases(cls, doc: Doc) -> Iterable[str]:
        return (doc["PublicIp"],)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[ElasticIp]:
        nic = doc.get("NetworkInterfaceId")
        address = ElasticIp(
            address=mark.address,
            ip=Lookup(doc["AllocationId"], doc["PublicIp"]),
            allocated="borrowed" not in mark.notes,
            nic=ref(view, nic) if nic else None,
        )
        return cls.observed(address, doc, mark, view, attached=bool(nic), ips=(doc["PublicIp"],))

    @classmethod
    def check(cls, change: Change, seen: AwsObservation) -> Iterator[Problem]:
        found, moves = change.found, any(diff.name == "nic" for diff in change.diffs)
        if not (found and moves and change.action is Action.UPDATE):
            return
        held = found.resource
        if isinstance(held, ElasticIp) and not held.allocated and isinstance(held.nic, Lookup):
            yield Problem(
                f"{change.address} cannot have {address_claim(str(held.ip))}",
                f"It is borrowed, and now leads to {held.nic}, which is not part of this fleet.",
                "Take it out of the file, or disassociate it yourself.",
                seen.nodes[change.address.node].locate("floating_ip"),
            )

    async def create(self, desired: ElasticIp, mark: Mark) -> str:
        if desired.ip:
            await self.retag(desired.ip.id, to_tags(mark), ())
            return desired.ip.id
        name = {"Name": f"{self.run.fleet.name}-{desired.address.node}", **desired.tags}
        tags = specification("elastic-ip", mark, desired.default_tags, name)
        reply = await self.client.create(
            "ec2:AllocateAddress", Domain="vpc", TagSpecifications=tags
        )
        return str(reply["AllocationId"])

    async def change(self, update: Update[ElasticIp]) -> None:
        if "nic" in update.diffs and update.desired.nic:
            await self._disassociate(update.found.raw)
            nic = self.run.id_of(update.desired.nic)
            # Not repeated blindly: a second request would fail on the first one's work.
            await self.client.create(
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
            await self.client.remove("ec2:DisassociateAddress", AssociationId=association)

    async def detach(self, found: Observed[ElasticIp]) -> None:
        if (now := await self.current(found.id)) and isinstance(now.resource.nic, Address):
            await self._disassociate(now.raw)
            await self.wait(found.id, lambda each: not each.attached, "be disassociated")

    async def delete(self, found: Observed[ElasticIp]) -> None:
        now = await self.current(found.id) or found
        borrowed = "borrowed" in found.mark.notes
        if not borrowed or isinstance(now.resource.nic, Address):
            await self._disassociate(now.raw)
        if borrowed:
            await self.write_mark(now, None)
        else:
            await self.client.remove("ec2:ReleaseAddress", AllocationId=found.id)
        await self.gone(found.id)
