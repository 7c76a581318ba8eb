"""The calls that make, change and delete servers."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote

from fleetform.clouds import passthrough
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import PORTS, SERVERS
from fleetform.clouds.openstack.kinds.addressing import held_ips
from fleetform.clouds.openstack.kinds.attachments import SHELVED, Attachments, attached_volumes
from fleetform.clouds.openstack.kinds.base import FEW, OpenStackKind, node_docs
from fleetform.clouds.openstack.kinds.port.kind import Ports
from fleetform.clouds.openstack.kinds.server import boot, checks, power
from fleetform.clouds.openstack.kinds.server.export import SERVER_MAPPING
from fleetform.clouds.openstack.kinds.server.resource import Server, parse_server
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.shared import are_few, slips_in_new_server, start_of_names
from fleetform.engine.calls import ignore_missing
from fleetform.engine.kind import Update
from fleetform.engine.observation import Observation, View
from fleetform.engine.run import Run
from fleetform.model import marks
from fleetform.model.address import Address, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, State

# Of the longest wait. That is five minutes by default, where Nova gives a guest one.
_SHUTDOWN_SHARE = 1 / 6


class Servers(OpenStackKind[Server]):
    name, resource, endpoint, terraform = "server", Server, SERVERS, SERVER_MAPPING

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Server]:
        return parse_server(view, raw, mark)

    @classmethod
    def foreign_claims(cls, raw: Json, view: View[Catalog]) -> Iterable[str]:
        return [f"the server name {raw['name']}"]

    @classmethod
    def can_resize(cls, old: Server, new: Server, view: View[Catalog]) -> bool:
        had, gets = (view.catalog.flavors.raw.get(each.flavor.id, {}) for each in (old, new))
        return bool(old.boot_volume or gets.get("disk", 0) >= had.get("disk", 0))

    @classmethod
    def check(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        assert isinstance(change.desired, Server)
        yield from slips_in_new_server(change, view)
        yield from checks.unsupported(view, change.desired)
        yield from checks.too_much_metadata(view, change.desired, change)
        if change.action is Action.UPDATE:
            yield from checks.unchangeable(view, change.desired, change)
        else:
            yield from checks.unbootable(view, change.desired)

    def __init__(self, run: Run[Client, Catalog]) -> None:
        super().__init__(run)
        self.attachments = run.get(Attachments)
        self._scheduling: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def explain(self, desired: Server, found: Observed[Server]) -> str:
        reason = super().explain(desired, found)
        if "valid host" in found.fault and self._hard_policy(desired) == "anti-affinity":
            reason += "; anti-affinity needs a host for each node, and soft-anti-affinity does not"
        return reason

    async def fetch(self, ids: Collection[str] | None) -> Iterable[Json]:
        known = self.listed
        if not ids or are_few(ids, known, FEW) or not (start := start_of_names(ids, known)):
            return await super().fetch(ids)
        listed = await SERVERS.list_all(self.client, name=f"^{start}")
        found = {raw["id"]: raw for raw in listed if raw["id"] in ids}
        # One that is missing may only have been renamed.
        return [*found.values(), *await super().fetch(set(ids) - found.keys())]

    async def create(self, desired: Server, mark: Mark) -> str:
        id_ = await self._boot(desired, mark)
        if self._unaddressed(desired):
            await self.settled(id_)
            await self._read_addresses(desired)
        return id_

    async def search(self, address: Address) -> Observed[Server] | None:
        """After a lost reply too, the ports must be read again."""
        if (found := await super().search(address)) and self._unaddressed(found.resource):
            found = await self.settled(found.id)
            await self._read_addresses(found.resource)
        return found

    def _unaddressed(self, server: Server) -> list[str]:
        """Return the node's ports on a routed network that had no address when last read."""
        ports = self.run.listing.of_node("port", server.address.node)
        return [id_ for id_, raw in ports.items() if held_ips(raw).deferred]

    async def _read_addresses(self, server: Server) -> None:
        for id_ in self._unaddressed(server):
            port = await self.run.get(Ports).current(id_)
            if port and self.run.live.get(port.address, port).id == id_:
                self.run.set_live(port.address, port)

    async def _boot(self, desired: Server, mark: Mark) -> str:
        body, version = boot.boot_request(self.run, desired, mark)
        ports = boot.boot_ports(self.run, desired)
        for port in ports:
            await self.attachments.free_port(port)
        for ref in filter(None, [desired.boot_volume, *desired.volumes]):
            await self._free_volume(desired, ref)

        async def send() -> str:
            id_ = str((await self.service.post(self.path, body, version=version))["server"]["id"])
            # Nova will bind these, and taking that as read saves a poll for each node.
            known = self.run.listing.docs("port")
            PORTS.store(self.run.listing, [known[port] | {"device_id": id_} for port in ports])
            return id_

        if not (desired.server_group and self._hard_policy(desired)):
            return await send()
        # Schedulers that race can break a hard policy, so such a group is placed one by one.
        async with self._scheduling[self.run.id_of(desired.server_group)]:
            id_ = await send()
            await self.wait(id_, lambda found: bool(found.raw.get("hostId")), "be given a host")
            return id_

    async def update(self, update: Update[Server]) -> None:
        """Nova takes no change while a server is shelved or in mid-resize, so power frames all."""
        found, diffs = update.found, update.diffs
        found = await power.finish_resize(self, found, confirm=update.desired.confirms_resize)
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
        body = {"name": desired.name} if "name" in diffs else {}
        if body := body | passthrough.to_request(desired, diffs):
            await self.put(found.id, body)
        if metadata := diffs.get("metadata"):
            await self._edit_metadata(found.id, metadata.old, metadata.new)
        if tags := diffs.get("tags"):
            for tag in sorted(tags.old ^ tags.new):
                send = self.service.put if tag in tags.new else self.service.delete
                await send(f"{path}/tags/{quote(tag, safe='')}", version=boot.TAGS)
        if "admin_pass" in diffs and desired.admin_pass:
            found = await power.act(
                self, found, {"changePassword": {"adminPass": desired.admin_pass}}
            )
        if "ports" in diffs:
            await self._change_ports(desired, found)
            await self._read_addresses(desired)
        if "ports" in diffs or "dns_names" in diffs:
            await self._name_ports(update)
        if "volumes" in diffs:
            await self._change_volumes(desired, found, diffs["volumes"].new)
        if "flavor" in diffs:
            await power.resize(self, found, desired.flavor, confirm=desired.confirms_resize)

    async def restart(self, found: Observed[Server]) -> None:
        if found.state is State.FAILED:
            await power.act(self, found, {"reboot": {"type": "HARD"}})
        elif found.resource.power_state == "active":
            await power.act(self, found, {"reboot": {"type": "SOFT"}})
        else:
            await power.set_power(self, found, "active")

    async def stop(self, found: Observed[Server]) -> None:
        await power.set_power(self, found, "shutoff")

    async def write_mark(self, found: Observed[Server], mark: Mark | None) -> None:
        found = self.parse(self.listed.get(found.id, found.raw), found.mark, self.run)
        held = found.raw["metadata"]
        old = {key: value for key, value in held.items() if key.startswith(marks.TAG_PREFIX)}
        shelved = found.resource.power_state == SHELVED
        if shelved:
            await power.set_power(self, found, "active")
        await self._edit_metadata(found.id, old, marks.to_tags(mark))
        if shelved:
            await power.send(self, found, {"shelve": None})

    async def delete(self, found: Observed[Server]) -> None:
        notes, path = self._deletion_notes(found), f"/servers/{found.id}"
        if found.state is State.READY and found.resource.power_state != SHELVED:
            # On a host that is down this never ends, whereas deleting works.
            with suppress(TimeoutError):
                async with asyncio.timeout(self.timing.wait * _SHUTDOWN_SHARE):
                    await self._wind_down(found, notes)
        if found.state is not State.GOING:
            await self.attachments.spare(found)
        if "force_delete" in notes:
            with ignore_missing():
                await power.send(self, found, {"forceDelete": None})
        else:
            await self.service.delete(path)
        await self.gone(found.id)
        self.attachments.deleted_servers.add(found.id)

    async def _wind_down(self, found: Observed[Server], notes: Collection[str]) -> None:
        # The file systems on volumes that outlive the server must be closed.
        keeps_data = attached_volumes(found.raw).keys() - self.run.deletions.keys()
        if ("stop_first" in notes or keeps_data) and (now := await self.current(found.id)):
            now = await self.settled(now.id) if now.state is State.BUSY else now
            if now.status == "ACTIVE":
                await power.set_power(self, now, "shutoff")
        for port in found.resource.ports if "detach_first" in notes else ():
            await self.attachments.detach_port(found.id, self.run.id_of(port))

    async def _change_ports(self, desired: Server, found: Observed[Server]) -> None:
        for address, port in node_docs(self.run, "port", desired.address.node):
            if address in found.resource.ports - desired.ports:
                await self.attachments.detach_port(found.id, port["id"])
        for address in desired.nics:
            if address not in found.resource.ports:
                await self.attachments.attach_port(found.id, self.run.id_of(address))

    async def _name_ports(self, update: Update[Server]) -> None:
        desired, diff = update.desired, update.diffs.get("dns_names")
        dropped = diff.old.keys() - diff.new.keys() if diff else ()
        for address, name in (dict.fromkeys(dropped, "") | desired.dns_names).items():
            port = self.run.id_of(address) if address in desired.ports else None
            if port and self.run.listing.docs("port")[port].get("dns_name") != name:
                await self.docs.amend(PORTS, port, {"dns_name": name})

    async def _change_volumes(
        self, desired: Server, found: Observed[Server], wanted: frozenset[Ref]
    ) -> None:
        for ref in found.resource.volumes - wanted:
            if not isinstance(ref, Address) or ref in self.run.live:
                await self.attachments.detach_volume(found.id, self.run.id_of(ref))
        for ref, device in desired.devices.items():
            if ref not in found.resource.volumes:
                await self._free_volume(desired, ref)
                await self.attachments.attach_volume(found.id, self.run.id_of(ref), device)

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

    def _hard_policy(self, server: Server) -> str:
        group = server.server_group
        raw = self.run.listing.docs("server_group").get(self.run.id_of(group)) if group else None
        return "" if not raw or raw["policies"][0].startswith("soft") else str(raw["policies"][0])

    async def _free_volume(self, desired: Server, ref: Ref) -> None:
        id_ = self.run.id_of(ref)
        await self.attachments.free_volume(id_, desired.borrowers.get(id_, ()))

    def _deletion_notes(self, found: Observed[Server]) -> Collection[str]:
        """The file says how to delete a server; the mark, once the file has dropped its node.

        `destroy` has no desired server to carry these settings, so they are read here.
        """
        if not (node := self.run.nodes.get(found.address.node)):
            return found.mark.notes
        settings = settings_of(node)
        notes = {
            "force_delete": settings.force_delete,
            "stop_first": settings.stop_before_destroy,
            "detach_first": settings.vendor_options.detach_ports_before_destroy,
        }
        return [name for name, value in notes.items() if value]
