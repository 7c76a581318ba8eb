"""Attaches ports and volumes to servers, and detaches them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import PORTS, SERVERS, VOLUMES
from fleetform.clouds.openstack.kinds.base import Documents, node_docs
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, ignore_missing
from fleetform.engine.observation import View
from fleetform.engine.poller import Poller
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.resource import Observed

MULTIATTACH = 60
_EDITABLE_DELETION = 85
_UNDER_WAY = ("attaching", "detaching", "reserved")
SHELVED = "shelved_offloaded"


def is_shelved(view: View[Catalog], node: str) -> bool:
    server = view.live.get(Address(node, "server"))
    return server is not None and server.resource.power_state == SHELVED


def attached_volumes(raw: Json) -> dict[str, Json]:
    return {each["id"]: each for each in raw.get("os-extended-volumes:volumes_attached", ())}


class Attachments:
    def __init__(self, run: Run[Client, Catalog]) -> None:
        self.run, self.client, self.docs = run, run.client, run.get(Documents)
        self.deleted_servers: set[str] = set()  # By this run.
        self._purges = Poller(self._still_there, run.timing)
        # Nova handles one change to a server's devices at a time.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def attach_port(self, server: str, port: str) -> None:
        async with self._turns[server]:
            if await self._device(port) != server:
                await self.free_port(port)
                body = {"interfaceAttachment": {"port_id": port}}
                await self.client.nova.post(f"/servers/{server}/os-interface", body)
                await self._until_device(port, server)

    async def detach_port(self, server: str, port: str) -> None:
        async with self._turns[server]:
            if await self._device(port) == server:
                await self.client.nova.delete(f"/servers/{server}/os-interface/{port}")
                await self._until_device(port, "")

    async def attach_volume(self, server: str, volume: str, device: str | None) -> None:
        async with self._turns[server]:
            body = {
                "volumeAttachment": {"volumeId": volume} | ({"device": device} if device else {})
            }
            path = f"/servers/{server}/os-volume_attachments"
            await self.client.nova.post(path, body, version=MULTIATTACH)
            raw = await self.docs.watch(VOLUMES, volume, _is_still, "attach")
            if not _is_on(raw, server):
                raise CloudError(f"Nova could not attach volume {volume}")

    async def detach_volume(self, server: str, volume: str) -> None:
        async with self._turns[server]:
            if _is_on(await self.docs.watch(VOLUMES, volume, _is_still, "settle"), server):
                try:
                    await self.client.nova.delete(
                        f"/servers/{server}/os-volume_attachments/{volume}"
                    )
                except CloudError as error:
                    # A request that was sent again finds the first one at work.
                    raw = await self.docs.fetch_one(VOLUMES, volume)
                    if error.code != 400 or (raw and raw["status"] == "in-use"):
                        raise
                if _is_on(await self.docs.watch(VOLUMES, volume, _is_still, "detach"), server):
                    raise CloudError(
                        f"the guest did not let go of volume {volume}; unmount it first"
                    )
            await self.docs.watch(
                SERVERS,
                server,
                lambda raw: not raw or volume not in attached_volumes(raw),
                "drop a volume",
            )

    async def purge(self, server: str) -> None:
        """Delete for good a server of ours that the cloud keeps for a while after its deletion.

        Such a server holds on to its volumes and ports, and takes the ports from a successor.
        """
        async with self._turns[server]:
            raw = await self._even_if_deleted(server)
            if not (
                raw and raw["status"] == "SOFT_DELETED" and self.run.listing.our_mark(SERVERS, raw)
            ):
                return
            for id_, attachment in attached_volumes(raw).items():
                if attachment.get("delete_on_termination") and self._is_kept(id_):
                    raise CloudError(
                        f"Nova will delete volume {id_} with the deleted server {server}",
                        fix=f"Run `openstack server restore {server}`, then apply again.",
                    )
            with ignore_missing():
                await self.client.nova.post(f"/servers/{server}/action", {"forceDelete": None})
            await self._purges.wait(server, lambda raw: raw is None, "go")

    async def _even_if_deleted(self, server: str) -> Json | None:
        return await self.client.nova.find(f"/servers/{server}", "server", version=SERVERS.version)

    async def _still_there(self, servers: Collection[str]) -> dict[str, Json]:
        raws = await together({id_: self._even_if_deleted(id_) for id_ in servers})
        return {id_: raw for id_, raw in raws.items() if raw}

    def _is_kept(self, volume: str) -> bool:
        """If a volume is not ours, its owner has decided what happens to it."""
        return bool(self.run.listing.address(volume)) and volume not in self.run.deletions

    async def free_port(self, port: str) -> None:
        """Clear what a deleted server may have left on a port. Nova refuses a strange DNS name."""
        ports = self.run.listing.docs("port")
        if ports[port]["device_id"] and (device := await self._device(port)):
            if await self.docs.fetch_one(SERVERS, device):
                return
            await self.purge(device)
            await self._unclaim(port)
        if ports[port].get("dns_name"):
            await self.docs.amend(PORTS, port, {"dns_name": ""})

    async def free_volume(self, volume: str, borrowers: Collection[str]) -> None:
        """Wait for a volume that its last server is giving up, or take it from another node.

        `borrowers` are the nodes to which the file gives it.
        """
        listing = self.run.listing
        known = listing.docs("volume").get(volume, {})
        if known.get("status") == "available" or known.get("multiattach"):
            return
        raw = await self.docs.watch(
            VOLUMES, volume, lambda raw: not raw or raw["status"] != "detaching", "detach"
        )
        for attachment in raw["attachments"] if raw else ():
            holder = listing.address(attachment["server_id"])
            if not holder:
                await self.purge(attachment["server_id"])
            elif holder.node not in borrowers and not listing.address(volume):
                await self.detach_volume(attachment["server_id"], volume)

    async def spare(self, server: Observed[Any]) -> None:
        """Keep Nova from deleting, with an adopted server, what the plan keeps."""
        run = self.run
        for id_, attachment in attached_volumes(server.raw).items():
            if self._is_kept(id_) and attachment.get("delete_on_termination"):
                if run.catalog.nova_version < _EDITABLE_DELETION:
                    raise CloudError(
                        f"Nova would delete volume {id_} with the server, and this cloud cannot "
                        "change that; use --replace to remake both"
                    )
                body = {"volumeAttachment": {"volumeId": id_, "delete_on_termination": False}}
                path = f"/servers/{server.id}/os-volume_attachments/{id_}"
                await self.client.nova.put(path, body, version=_EDITABLE_DELETION)
        for _, port in node_docs(run, "port", server.address.node):
            # Nova deletes the ports that it made itself, which are nameless and came later.
            made_by_nova = not port["name"] or port.get("created_at", "") > server.created
            if made_by_nova and port["device_id"] == server.id and port["id"] not in run.deletions:
                await self._unclaim(port["id"])

    async def _unclaim(self, port: str) -> None:
        await self.docs.amend(PORTS, port, {"device_id": "", "device_owner": ""})

    async def _device(self, port: str) -> str:
        raw = await self.docs.watch(PORTS, port, lambda _: True, "be read")
        return str(raw["device_id"]) if raw else ""

    async def _until_device(self, port: str, device: str) -> None:
        what = "attach" if device else "detach"
        await self.docs.watch(PORTS, port, lambda raw: not raw or raw["device_id"] == device, what)


def _is_still(raw: Json | None) -> bool:
    return not raw or raw["status"] not in _UNDER_WAY


def _is_on(raw: Json | None, server: str) -> bool:
    return raw is not None and any(each["server_id"] == server for each in raw["attachments"])
