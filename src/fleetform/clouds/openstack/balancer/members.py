"""Pool members: read from a balancer's status tree, and written a pool at a time."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fleetform.clouds.batch import Batcher
from fleetform.clouds.openstack.addressing import FixedIp, held_ips
from fleetform.clouds.openstack.balancer.octavia import Octavia, found, state_of
from fleetform.clouds.openstack.balancer.parts import PoolPart
from fleetform.clouds.openstack.balancer.resources import Member, SharedMember, member_claim
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import given
from fleetform.clouds.openstack.outputs import addresses
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, State

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

# A batch resets what it does not repeat, such as a weight.
_SETTINGS = (
    *("address", "protocol_port", "subnet_id", "name", "tags", "admin_state_up"),
    *("weight", "backup", "monitor_address", "monitor_port"),
)


@dataclass(frozen=True)
class _Edit:
    """Without an id, it adds a member. Without fields, it removes one."""

    id: str = ""
    fields: Json | None = None


def first_address(cloud: "OpenStack", nic: Address) -> FixedIp:
    """Return the address of a NIC that traffic is forwarded to."""
    cloud.id_of(nic)
    raw = cloud.live[nic].raw
    settings = next(n for n in settings_of(cloud.nodes[nic.node]).nics if n.key == nic.key)
    if not (ips := addresses(settings, raw)):
        raise CloudError(f"{nic} has no address to forward to")
    return next(entry for entry in held_ips(raw).entries if entry.ip == ips[0])


class Members(PoolPart[Member]):
    """Its documents have a `pool_id`, which Octavia's own lack."""

    kinds, singular = ("member",), "member"

    def __init__(self, cloud: "OpenStack", service: Octavia) -> None:
        super().__init__(cloud, service)
        self._batches: dict[str, Batcher[_Edit, Json | None]] = {}

    def pool_of(self, raw: Json) -> str:
        return str(raw["pool_id"])

    def read(self, raw: Json, mark: Mark) -> Observed[Member]:
        pool, ip = self.cloud.balancing.pools.ref(raw["pool_id"]), raw["address"]
        holders = (
            port.address
            for port in self.cloud.ports.by_node[mark.address.node].values()
            if any(each["ip_address"] == ip for each in port.raw["fixed_ips"])
        )
        shared = isinstance(pool, Address) and not pool.node
        member = (SharedMember if shared else Member)(
            address=mark.address,
            pool=pool,
            nic=next(holders, None),
            ip=ip,
            target_port=raw["protocol_port"],
        )
        return found(member, raw, mark, attached=member.nic is not None)

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        pool = self.cloud.balancing.pools.ref(raw["pool_id"])
        return [member_claim(pool, raw["address"], raw["protocol_port"])]

    def body(self, desired: Member, mark: Mark) -> Json:
        assert desired.nic
        subnet, ip = first_address(self.cloud, desired.nic)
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
        pool, body = self.cloud.id_of(desired.pool), given(self.body(desired, mark))
        if made := await self.cloud.balancing.tree.made(desired.address):
            if self.raw[made]["address"] == body["address"]:
                return self.absorb([self.raw[made]])[made]
            await self.remove(made)  # Its port has changed since.
        if not (raw := await self._submit(pool, _Edit(fields=body))):
            raise CloudError("Octavia accepted the member, but does not list it")
        return self.absorb([raw])[raw["id"]]

    async def put(self, id_: str, body: Json) -> None:
        await self._submit(self.raw[id_]["pool_id"], _Edit(id_, body))

    async def remove(self, id_: str) -> None:
        if await self._submit(self.raw[id_]["pool_id"], _Edit(id_)):
            raise CloudError("Octavia accepted the member's deletion, but still lists it")
        self.forget(id_)

    async def of_balancer(self, balancer_id: str, pools: Collection[str]) -> list[Json]:
        """Return a balancer's members. Its status tree lacks those of `pools` with no listener."""
        shown = {
            pool["id"]: pool.get("members") or ()
            for listener in await self.cloud.balancing.tree.listeners(balancer_id)
            for pool in listener.get("pools") or ()
        }
        apart = await together({id_: self._of_pool(id_) for id_ in pools if id_ not in shown})
        return [raw | {"pool_id": id_} for id_, raws in (shown | apart).items() for raw in raws]

    async def _fetch(self, ids: Collection[str] | None) -> dict[str, Json]:
        pools = self.cloud.balancing.pools
        wanted = (
            pools.ours if ids is None else {self.raw[i]["pool_id"] for i in ids & self.raw.keys()}
        )
        by_balancer: dict[str, list[str]] = {}
        for id_ in wanted:
            if id_ in pools.raw:
                by_balancer.setdefault(pools.balancer_of(pools.raw[id_]), []).append(id_)
        trees = await together({b: self.of_balancer(b, own) for b, own in by_balancer.items()})
        raws = (raw for tree in trees.values() for raw in tree)
        present = {raw["id"]: raw for raw in raws if ids is None or raw["id"] in ids}
        self.absorb(present.values())
        return present

    async def _of_pool(self, pool_id: str) -> list[Json]:
        """Return every member in full. The pool's own word makes up for a listing that lags."""
        if not (pool := await self.cloud.balancing.pools.fetch_one(pool_id)) or not pool["members"]:
            return []
        path = f"/lbaas/pools/{pool_id}/members"
        listed = await self.service.list(path, "members")
        unlisted = {each["id"] for each in pool["members"]} - {raw["id"] for raw in listed}
        late = await together({i: self.service.find(f"{path}/{i}", "member") for i in unlisted})
        return [raw | {"pool_id": pool_id} for raw in (*listed, *late.values()) if raw]

    async def _submit(self, pool_id: str, edit: _Edit) -> Json | None:
        """Return the member as it is after the edit."""
        if pool_id not in self._batches:
            send = partial(self._carry_out, pool_id)
            self._batches[pool_id] = Batcher(send, linger=self.timing.poll)
        return await self._batches[pool_id].submit(edit)

    async def _carry_out(self, pool_id: str, edits: list[_Edit]) -> list[Json | Exception | None]:
        balancer = self.balancer_of({"pool_id": pool_id})
        send = partial(self._send, pool_id, edits)
        await self.cloud.balancing.balancers.in_turn(balancer, send)
        members = await self._of_pool(pool_id)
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
        present = {
            raw["id"]: given({key: raw.get(key) for key in _SETTINGS})
            for raw in await self._of_pool(pool_id)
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
            await self.service.write("DELETE", f"{path}/{leaving.pop()}")
        elif leaving:
            staying = [body for id_, body in (present | edited).items() if id_ not in leaving]
            await self.service.write("PUT", path, {"members": staying + new})
        elif new or edited:
            body = {"members": [*edited.values(), *new]}
            await self.service.write("PUT", path, body, additive_only="true")


def _place(member: Json) -> tuple[str, int]:
    return member["address"], member["protocol_port"]
