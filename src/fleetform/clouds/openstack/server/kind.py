"""The calls that make, change and delete servers. The mark is in the metadata."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import ApiKind
from fleetform.clouds.openstack.server import boot, checks, power
from fleetform.clouds.openstack.server.attachments import Attachments
from fleetform.clouds.openstack.server.resource import SHELVED, Server, read_server, volume_refs
from fleetform.clouds.openstack.service import Json, Service
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, State

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


class Servers(ApiKind[Server]):
    kinds, path, singular, listing = ("server",), "/servers", "server", "/detail"
    version = 69  # From here on, a plain list shows stubs for the servers of a cell that is down.

    def __init__(self, cloud: "OpenStack", service: Service) -> None:
        super().__init__(cloud, service)
        self.attachments = Attachments(cloud)
        self.deleted: set[str] = set()  # By this run.
        self._scheduling: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def list_all(self) -> list[Json]:
        servers = await self._list()
        for raw in servers:
            _require_whole(raw)
        return servers

    async def fetch_one(self, id_: str) -> Json | None:
        raw = await super().fetch_one(id_)
        return _require_whole(raw) if raw and raw["status"] != "SOFT_DELETED" else None

    def mark_of(self, raw: Json) -> Mark | None:
        return self.cloud.assumed.get(raw["id"]) or marks.from_tags(raw["metadata"])[0]

    def read(self, raw: Json, mark: Mark) -> Observed[Server]:
        return read_server(self.cloud, raw, mark)

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        return [f"the server name {raw['name']}"]

    def check(self, change: Change) -> Iterator[Problem]:
        assert isinstance(change.desired, Server)
        yield from checks.unsupported(self.cloud, change.desired)
        if change.action is not Action.UPDATE:
            yield from checks.unbootable(self.cloud, change.desired)

    def explain(self, desired: Server, found: Observed[Server]) -> str:
        reason = super().explain(desired, found)
        if "valid host" in found.fault and self._hard_policy(desired) == "anti-affinity":
            reason += "; anti-affinity needs a host for each node, and soft-anti-affinity does not"
        return reason

    async def create(self, desired: Server, mark: Mark) -> str:
        body, version = boot.boot_request(self.cloud, desired, mark)
        ports = boot.boot_ports(self.cloud, desired)
        for port in ports:
            await self.attachments.free_port(port)
        for ref in filter(None, [desired.boot_volume, *desired.volumes]):
            await self.attachments.free_volume(self.cloud.id_of(ref))

        async def send() -> str:
            id_ = str((await self.service.post(self.path, body, version=version))["server"]["id"])
            # Nova will bind these, and taking that as read saves a poll for each node.
            self.cloud.ports.absorb(self.cloud.ports.raw[p] | {"device_id": id_} for p in ports)
            return id_

        if not (desired.server_group and self._hard_policy(desired)):
            return await send()
        # Schedulers that race can break a hard policy, so such a group is placed one by one.
        async with self._scheduling[self.cloud.id_of(desired.server_group)]:
            id_ = await send()
            await self.wait(id_, lambda found: bool(found.raw.get("hostId")), "be given a host")
            return id_

    async def update(self, update: Update[Server]) -> None:
        """Nova takes no change while a server is shelved or in mid-resize, so power frames all."""
        found, diffs = update.found, update.diffs
        found = await power.finish_resize(self, found, confirm=self._confirms(found))
        state = found.resource.power_state
        final = update.desired.power_state if "power_state" in diffs else state
        if diffs.keys() - {"power_state"} or update.mark != found.mark:
            needs_awake = "admin_pass" in diffs or ("flavor" in diffs and state != "shutoff")
            if needs_awake or state in (SHELVED, "suspended"):
                await power.set_power(self, found, "active")
            await super().update(update)
            found = await self.settled(found.id)
        await power.set_power(self, found, final)

    async def change(self, update: Update[Server]) -> None:
        desired, found, diffs = update.desired, update.found, update.diffs
        path = f"/servers/{found.id}"
        if "name" in diffs:
            await self.put(found.id, {"name": desired.name})
        if metadata := diffs.get("metadata"):
            await self._edit_metadata(found.id, metadata.old, metadata.new)
        if tags := diffs.get("tags"):
            for tag in sorted(tags.old ^ tags.new):
                send = self.service.put if tag in tags.new else self.service.delete
                await send(f"{path}/tags/{quote(tag, safe='')}", version=boot.TAGS)
        if "admin_pass" in diffs and desired.admin_pass:
            found = await self.act(found, {"changePassword": {"adminPass": desired.admin_pass}})
        if "ports" in diffs:
            await self._change_ports(desired, found)
        if "ports" in diffs or "dns_names" in diffs:
            await self._name_ports(update)
        if "volumes" in diffs:
            await self._change_volumes(found, diffs["volumes"].new)
        if "flavor" in diffs:
            await power.resize(self, found, desired.flavor, confirm=self._confirms(found))

    async def write_mark(self, found: Observed[Server], mark: Mark | None) -> None:
        found = self.ours.get(found.id, found)
        held = found.raw["metadata"]
        old = {key: value for key, value in held.items() if key.startswith(marks.TAG_PREFIX)}
        shelved = found.resource.power_state == SHELVED
        if shelved:
            await power.set_power(self, found, "active")
        await self._edit_metadata(found.id, old, marks.to_tags(mark))
        if shelved:
            await self.send(found, {"shelve": None})

    async def delete(self, found: Observed[Server]) -> None:
        notes, path = self._deletion_notes(found), f"/servers/{found.id}"
        if found.state is State.READY and found.resource.power_state != SHELVED:
            # The file systems on volumes that outlive the server must be closed.
            disks = filter(None, [found.resource.boot_volume, *found.resource.volumes])
            keeps_data = any(disk not in self.cloud.removing for disk in disks)
            if ("stop_first" in notes or keeps_data) and (now := await self.current(found.id)):
                now = await self.settled(now.id) if now.state is State.BUSY else now
                if now.status == "ACTIVE":
                    await power.set_power(self, now, "shutoff")
            for port in found.resource.ports if "detach_first" in notes else ():
                await self.attachments.detach_port(found.id, self.cloud.id_of(port))
        if found.state is not State.GOING:
            await self.attachments.spare(found)
        if "force_delete" in notes:
            try:
                await self.send(found, {"forceDelete": None})
            except CloudError as error:
                if error.failure is not Failure.MISSING:
                    raise
        else:
            await self.service.delete(path)
        await self.gone(found.id)
        self.forget(found.id)
        self.deleted.add(found.id)

    async def send(self, found: Observed[Server], action: Json) -> None:
        await self.service.post(f"/servers/{found.id}/action", action)

    async def act(self, found: Observed[Server], action: Json) -> Observed[Server]:
        await self.send(found, action)
        return await self.settled(found.id)

    async def _change_ports(self, desired: Server, found: Observed[Server]) -> None:
        node = desired.address.node
        for port in list(self.cloud.ports.by_node[node].values()):
            if port.address in found.resource.ports - desired.ports:
                await self.attachments.detach_port(found.id, port.id)
        for nic in settings_of(self.cloud.nodes[node]).nics:
            if (address := Address(node, "port", nic.key)) not in found.resource.ports:
                await self.attachments.attach_port(found.id, self.cloud.id_of(address))

    async def _name_ports(self, update: Update[Server]) -> None:
        desired, diff = update.desired, update.diffs.get("dns_names")
        dropped = diff.old.keys() - diff.new.keys() if diff else ()
        for address, name in (dict.fromkeys(dropped, "") | desired.dns_names).items():
            port = self.cloud.id_of(address) if address in desired.ports else None
            if port and self.cloud.ports.raw[port].get("dns_name") != name:
                await self.cloud.ports.amend(port, {"dns_name": name})

    async def _change_volumes(self, found: Observed[Server], wanted: frozenset[Ref]) -> None:
        for ref in found.resource.volumes - wanted:
            if not isinstance(ref, Address) or ref in self.cloud.live:
                await self.attachments.detach_volume(found.id, self.cloud.id_of(ref))
        for ref, device in volume_refs(self.cloud, self.cloud.nodes[found.address.node]).items():
            if ref not in found.resource.volumes:
                await self.attachments.attach_volume(found.id, self.cloud.id_of(ref), device)

    async def _edit_metadata(
        self, id_: str, old: Mapping[str, str], new: Mapping[str, str]
    ) -> None:
        """Touch only the keys that differ: other software may be writing its own."""
        path = f"/servers/{id_}/metadata"
        if changed := {key: value for key, value in new.items() if old.get(key) != value}:
            await self.service.post(path, {"metadata": changed}, repeatable=True)
        # The format goes first, which takes a mark off in one step.
        for key in sorted(old.keys() - new.keys(), key=lambda key: not key.endswith(":format")):
            await self.service.delete(f"{path}/{quote(key, safe='')}")

    def _deletion_notes(self, found: Observed[Server]) -> Mapping[str, object]:
        """The file says how to delete a server; the mark, once the file has dropped its node."""
        if not (node := self.cloud.nodes.get(found.address.node)):
            return found.mark.notes
        settings = settings_of(node)
        notes = {
            "force_delete": settings.force_delete,
            "stop_first": settings.stop_before_destroy,
            "detach_first": settings.vendor_options.detach_ports_before_destroy,
        }
        return {name: value for name, value in notes.items() if value}

    def _confirms(self, found: Observed[Server]) -> bool:
        options = settings_of(self.cloud.nodes[found.address.node]).vendor_options
        return not options.ignore_resize_confirmation

    def _hard_policy(self, server: Server) -> str:
        group = server.server_group
        raw = self.cloud.server_groups.raw.get(self.cloud.id_of(group)) if group else None
        return "" if not raw or raw["policies"][0].startswith("soft") else str(raw["policies"][0])


def _require_whole(raw: Json) -> Json:
    if "metadata" not in raw:
        raise CloudError(
            f"Nova cannot reach the cell of server {raw['id']}, so its listing is incomplete",
            fix="Try again when the cloud's operators have brought it back.",
        )
    return raw
