"""Pool members: read from a balancer's status tree, and written a pool at a time.

Our documents of them have a `pool_id`, which Octavia's own lack.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import first_ip, marked_in, subnet_id
from fleetform.clouds.openstack.endpoints import MEMBERS, POOLS, Endpoint
from fleetform.clouds.openstack.kinds.addressing import FixedIp, FixedIps, held_ips
from fleetform.clouds.openstack.kinds.balancer_part import BalancerPart, SentParts
from fleetform.clouds.openstack.kinds.base import FEW, given, node_docs, ref_to
from fleetform.clouds.openstack.kinds.member_pauses import (
    drain_seconds,
    is_on_ovn,
    pause,
    verdict_seconds,
)
from fleetform.clouds.openstack.kinds.octavia import (
    Named,
    Turns,
    balancer_of,
    observed,
    state_of,
    status_tree,
)
from fleetform.clouds.openstack.kinds.security_group import BalancerRule
from fleetform.clouds.openstack.kinds.tags import with_tags
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.shared import are_few, together
from fleetform.clouds.terraform import Body, Export, TerraformMapping
from fleetform.engine.batch import Batcher
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Listing
from fleetform.engine.observation import View
from fleetform.engine.run import Run
from fleetform.model import marks
from fleetform.model.address import Address, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, ServingMember, State, replaces, updates

# The note on a member that takes no new connections, and is about to be deleted.
_DRAINING = "draining"
# A batch resets what it does not repeat, such as a weight.
_SETTINGS = (
    *("address", "protocol_port", "subnet_id", "name", "tags", "admin_state_up"),
    *("weight", "backup", "monitor_address", "monitor_port"),
)


@dataclass(frozen=True, kw_only=True)
class Member(Named):
    """The far end of a node's own port. It stays while the node is replaced."""

    pool: Ref = replaces(terraform="pool_id")
    nic: Address | None = replaces()
    ip: str | None = replaces()  # None until the NIC's port is made.
    target_port: int = replaces(terraform="protocol_port")
    # The one bulk read of members does not show it.
    health_port: int | None = updates(
        None, effect=NONE, remembered="text", setting="health.port", terraform="monitor_port"
    )
    # Nor does it show tags, so a member's tags are written as a whole.
    tags: frozenset[str] = updates(frozenset(), effect=NONE, remembered="digest")
    wanted: FixedIps | None = None  # The addresses that the file asks for on its NIC.

    def claims(self) -> tuple[str, ...]:
        return (member_claim(self.pool, self.ip, self.target_port),) if self.ip else ()

    def usage(self) -> dict[str, int]:
        return {"pool members": 1}


@dataclass(frozen=True, kw_only=True)
class SharedMember(Member, ServingMember):
    """A node's place in a service's pool."""

    # It joins once this is up, and not at all if this fails.
    server: Address | None = None

    def is_admitted_by(self, rule: object) -> bool:
        return isinstance(rule, BalancerRule) and rule.ports == str(self.target_port)

    def references(self) -> set[Address]:
        return super().references() | ({self.server} if self.server else set())


def member_claim(pool: Ref, ip: str, port: int) -> str:
    return f"port {port} of {ip} in {pool}"


@dataclass(frozen=True)
class _Edit:
    """Without an id, it adds a member. Without fields, it removes one."""

    id: str = ""
    fields: Json | None = None


def first_address(nic: Observed[Any], wanted: FixedIps | None) -> FixedIp:
    """Return the address of a NIC that traffic is forwarded to."""
    if not (held := held_ips(nic.raw)).entries:
        raise CloudError(f"{nic.address} has no address to forward to")
    return (wanted and wanted.main_among(held)) or held.entries[0]


async def list_members(
    client: Client, listing: Listing, pools: Iterable[Json], balancers: Iterable[str] = ()
) -> list[Json]:
    """Return the members of these pools, and of all that have a listener on the same balancers."""
    trees: dict[str, list[str]] = {id_: [] for id_ in balancers}
    for pool in pools:
        trees.setdefault(balancer_of(listing, pool), []).append(pool["id"])
    members = await together({id_: _of_balancer(client, id_, own) for id_, own in trees.items()})
    return [raw for raws in members.values() for raw in raws]


async def _of_balancer(client: Client, balancer_id: str, pools: Collection[str]) -> list[Json]:
    """The status tree lacks the pools that have no listener."""
    shown = {
        pool["id"]: pool.get("members") or ()
        for listener in await status_tree(client, balancer_id)
        for pool in listener.get("pools") or ()
    }
    apart = await together({id_: _of_pool(client, id_) for id_ in pools if id_ not in shown})
    return [raw | {"pool_id": id_} for id_, raws in (shown | apart).items() for raw in raws]


async def _of_pool(client: Client, pool_id: str) -> list[Json]:
    """Return every member in full. The pool's own word makes up for a listing that lags."""
    if not (pool := await POOLS.fetch_one(client, pool_id)) or not pool["members"]:
        return []
    endpoint = _members(pool_id)
    listed = await endpoint.query(client)
    unlisted = {each["id"] for each in pool["members"]} - {raw["id"] for raw in listed}
    return [
        raw | {"pool_id": pool_id} for raw in listed + await endpoint.fetch_each(client, unlisted)
    ]


async def _edited(client: Client, pool_id: str, edits: list[_Edit]) -> list[Json]:
    """Return only the members that these edits concern, so that a roll's reading stays linear."""
    endpoint = _members(pool_id)
    raws = await endpoint.fetch_each(client, [edit.id for edit in edits if edit.id])
    for ip in {edit.fields["address"] for edit in edits if edit.fields and not edit.id}:
        raws += await endpoint.query(client, address=ip)
    return [raw | {"pool_id": pool_id} for raw in raws]


def _members(pool_id: str) -> Endpoint:
    return replace(MEMBERS, path=f"{POOLS.path}/{pool_id}/members")


def _are_few(edits: list[_Edit]) -> bool:
    """A member's removal is a request of its own, or else one that names all who stay."""
    return len(edits) == 1 or (len(edits) <= FEW and all(edit.fields for edit in edits))


def _arguments(export: Export[Catalog], member: Member) -> Body:
    port = member.nic
    assert port
    nic = next(n for n in settings_of(export.node(member)).nics if n.key == port.key)
    subnet, ip = (nic.fixed_ips[0].subnet, nic.fixed_ips[0].ip) if nic.fixed_ips else (None, None)
    held = export.pins.get(f"{port} ips")
    return {
        "address": first_ip(export, port),
        "subnet_id": held[1][0][0] if held else subnet_id(export, nic.network, subnet, ip),
    }


class Members(BalancerPart[Member]):
    name, resource, endpoint = "member", Member, MEMBERS
    terraform = with_tags(
        TerraformMapping(
            "openstack_lb_member_v2",
            arguments=_arguments,
            ignored_after_import=marked_in("name"),
            import_id=lambda export, found: f"{found.raw['pool_id']}/{found.id}",
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Member]:
        pool, ip = ref_to(view, raw["pool_id"]), raw["address"]
        holders = (
            address
            for address, port in node_docs(view, "port", mark.address.node)
            if any(each["ip_address"] == ip for each in port["fixed_ips"])
        )
        shared = isinstance(pool, Address) and not pool.node
        member = (SharedMember if shared else Member)(
            address=mark.address,
            pool=pool,
            nic=next(holders, None),
            ip=ip,
            target_port=raw["protocol_port"],
        )
        found = observed(
            member, raw, mark, container=raw["pool_id"], attached=member.nic is not None
        )
        return (
            replace(found, state=State.GOING, status=_DRAINING)
            if _DRAINING in mark.notes
            else found
        )

    @classmethod
    def foreign_claims(cls, raw: Json, view: View[Catalog]) -> Iterable[str]:
        pool = ref_to(view, raw["pool_id"])
        return [member_claim(pool, raw["address"], raw["protocol_port"])]

    def __init__(self, run: Run[Client, Catalog]) -> None:
        super().__init__(run)
        self._batches: dict[str, Batcher[_Edit, Json | None]] = {}
        # When each member joined, at the latest. An earlier run may have ended just before this.
        self._began = time.monotonic()
        self._joined: dict[str, float] = {}

    async def fetch(self, ids: Collection[str] | None) -> Iterable[Json]:
        listing = self.run.listing
        if ids is not None and are_few(ids, self.listed, FEW):
            known = {id_: self.listed[id_]["pool_id"] for id_ in ids if id_ in self.listed}
            reads = {id_: _edited(self.client, pool, [_Edit(id_)]) for id_, pool in known.items()}
            return [raw for raws in (await together(reads)).values() for raw in raws]
        wanted: Iterable[str] = listing.marks("pool")
        if ids is not None:
            wanted = {self.listed[id_]["pool_id"] for id_ in ids if id_ in self.listed}
        pools = [pool for id_ in wanted if (pool := listing.docs("pool").get(id_))]
        return await list_members(self.client, listing, pools)

    def body(self, desired: Member, mark: Mark) -> Json:
        assert desired.nic
        self.run.id_of(desired.nic)  # Raises if it is not there.
        subnet, ip = first_address(self.run.live[desired.nic], desired.wanted)
        return {
            "name": marks.to_text(mark),
            "address": ip,
            "protocol_port": desired.target_port,
            # With its subnet, Octavia plugs the balancer into the member's network.
            "subnet_id": subnet and subnet.id,
            "monitor_port": desired.health_port,
        }

    def edits(self, update: Update[Member]) -> Json:
        changed = "health_port" in update.diffs
        return {"monitor_port": update.desired.health_port} if changed else {}

    async def create(self, desired: Member, mark: Mark) -> Observed[Member]:
        pool, body = self.run.id_of(desired.pool), self.request(desired, mark)
        if made := await self.run.get(SentParts).take(desired.address):
            if self.listed[made]["address"] == body["address"]:
                self._joined[made] = time.monotonic()
                return self.read([self.listed[made]])[0]
            await self._remove(made)  # Its port has changed since.
        alone = self.run.unfit == {desired.address.node}  # No other node is on its way back.
        if not (raw := await self._submit(pool, _Edit(fields=body), alone)):
            raise CloudError("Octavia accepted the member, but does not list it")
        self._joined[raw["id"]] = time.monotonic()
        return self.read([raw])[0]

    async def is_healthy(self, found: Observed[Member]) -> bool | None:
        now = await self.current(found.id)
        verdicts = {"ONLINE": True, "NO_MONITOR": True, "ERROR": False}
        return verdicts.get(now.raw["operating_status"]) if now else None

    async def wait_healthy(self, found: Observed[Member], seconds: float) -> None:
        """A pool that is OFFLINE is disabled, or its provider reports no health at all."""
        path, fields = (
            f"{POOLS.path}/{found.raw['pool_id']}",
            ["healthmonitor_id", "operating_status"],
        )
        pool = await self.client.octavia.find(path, "pool", fields=fields)
        if pool and pool.get("healthmonitor_id") and pool["operating_status"] != "OFFLINE":
            if is_on_ovn(self.run, found.raw):
                # OVN calls a new member ONLINE until enough checks have failed.
                age = time.monotonic() - self._joined.get(found.id, self._began)
                await pause(
                    self.run, await verdict_seconds(self.run, pool["healthmonitor_id"]) - age
                )
            await self.wait(
                found.id,
                lambda now: now.raw["operating_status"] == "ONLINE",
                "pass its pool's health check",
                seconds,
            )

    async def put(self, id_: str, body: Json) -> None:
        await self._submit(self.listed[id_]["pool_id"], _Edit(id_, body))

    async def delete(self, found: Observed[Member]) -> None:
        """Return once the member's connections have had their time to end."""
        seconds = await drain_seconds(self.run, found)
        if is_on_ovn(self.run, found.raw):  # It has no weights, and lets connections run on.
            await self._remove(found.id)
            await pause(self.run, seconds)
            return
        if seconds:
            if _DRAINING not in found.mark.notes:
                mark = found.mark.noting(**{_DRAINING: "yes"})
                await self.put(found.id, self.marked(found, mark) | {"weight": 0})
            await pause(self.run, seconds)
        await self._remove(found.id)

    async def _remove(self, id_: str) -> None:
        if await self._submit(self.listed[id_]["pool_id"], _Edit(id_)):
            raise CloudError("Octavia accepted the member's deletion, but still lists it")

    async def _submit(self, pool_id: str, edit: _Edit, alone: bool = False) -> Json | None:
        """Return the member as it is after the edit."""
        if pool_id not in self._batches:
            send = partial(self._carry_out, pool_id)
            self._batches[pool_id] = Batcher(send, linger=self.timing.poll)
        return await self._batches[pool_id].submit(edit, alone=alone)

    async def _carry_out(self, pool_id: str, edits: list[_Edit]) -> list[Json | Exception | None]:
        balancer = balancer_of(self.run.listing, {"pool_id": pool_id})
        send = partial(self._send, pool_id, edits)
        await self.run.get(Turns).write(balancer, send)
        members = await _edited(self.client, pool_id, edits) if _are_few(edits) else []
        new = {_place(edit.fields) for edit in edits if edit.fields and not edit.id}
        if not _are_few(edits) or not new <= set(map(_place, members)):
            members = await _of_pool(self.client, pool_id)
        by_id, by_place = {m["id"]: m for m in members}, {_place(m): m for m in members}
        results: list[Json | Exception | None] = []
        for edit in edits:
            if edit.id or not edit.fields:
                results.append(by_id.get(edit.id))
            elif (raw := by_place.get(_place(edit.fields))) and raw["name"] != edit.fields["name"]:
                where = f"port {raw['protocol_port']} of {raw['address']}"
                results.append(CloudError(f"member {raw['id']} of this pool has {where} already"))
            else:
                results.append(raw)
        return results

    async def _send(self, pool_id: str, edits: list[_Edit]) -> None:
        """Choose the request that says the least about members that are not being edited."""
        path = f"/lbaas/pools/{pool_id}/members"
        read = partial(_edited, edits=edits) if _are_few(edits) else _of_pool
        present = {
            raw["id"]: given({key: raw.get(key) for key in _SETTINGS})
            for raw in await read(self.client, pool_id)
            if state_of(raw) is not State.GOING
        }
        # Octavia would take a new member in an occupied place as an edit of the occupant.
        occupied = set(map(_place, present.values()))
        new = [
            e.fields for e in edits if e.fields and not e.id and _place(e.fields) not in occupied
        ]
        edited = {e.id: present[e.id] | e.fields for e in edits if e.fields and e.id in present}
        leaving = {e.id for e in edits if not e.fields} & present.keys()
        if len(leaving) == 1 and not (new or edited):
            await self.client.octavia.write("DELETE", f"{path}/{leaving.pop()}")
        elif leaving:
            staying = [body for id_, body in (present | edited).items() if id_ not in leaving]
            await self.client.octavia.write("PUT", path, {"members": staying + new})
        elif new or edited:
            body = {"members": [*edited.values(), *new]}
            await self.client.octavia.write("PUT", path, body, additive_only="true")


def _place(member: Json) -> tuple[str, int]:
    return member["address"], member["protocol_port"]
