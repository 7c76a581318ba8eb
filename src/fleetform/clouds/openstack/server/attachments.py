"""Ports and volumes joining and leaving a server."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from fleetform.clouds.openstack.server.boot import MULTIATTACH
from fleetform.clouds.openstack.server.resource import Server, attached_volumes, volume_refs
from fleetform.clouds.openstack.service import Json
from fleetform.engine.calls import CloudError
from fleetform.model.address import Lookup
from fleetform.model.resource import Observed

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

_EDITABLE_DELETION = 85
_UNDER_WAY = ("attaching", "detaching", "reserved")


class Attachments:
    def __init__(self, cloud: "OpenStack") -> None:
        self.cloud = cloud
        # Nova handles one change to a server's devices at a time.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def attach_port(self, server: str, port: str) -> None:
        async with self._turns[server]:
            if await self._device(port) != server:
                await self.free_port(port)
                body = {"interfaceAttachment": {"port_id": port}}
                await self.cloud.nova.post(f"/servers/{server}/os-interface", body)
                await self._until_device(port, server)

    async def detach_port(self, server: str, port: str) -> None:
        async with self._turns[server]:
            if await self._device(port) == server:
                await self.cloud.nova.delete(f"/servers/{server}/os-interface/{port}")
                await self._until_device(port, "")

    async def attach_volume(self, server: str, volume: str, device: str | None) -> None:
        await self.free_volume(volume)
        async with self._turns[server]:
            body = {
                "volumeAttachment": {"volumeId": volume} | ({"device": device} if device else {})
            }
            path = f"/servers/{server}/os-volume_attachments"
            await self.cloud.nova.post(path, body, version=MULTIATTACH)
            raw = await self.cloud.volumes.watch(volume, _is_still, "attach")
            if not _is_on(raw, server):
                raise CloudError(f"Nova could not attach volume {volume}")

    async def detach_volume(self, server: str, volume: str) -> None:
        async with self._turns[server]:
            if _is_on(await self.cloud.volumes.watch(volume, _is_still, "settle"), server):
                try:
                    await self.cloud.nova.delete(
                        f"/servers/{server}/os-volume_attachments/{volume}"
                    )
                except CloudError as error:
                    # A request that was sent again finds the first one at work.
                    raw = await self.cloud.volumes.fetch_one(volume)
                    if error.code != 400 or (raw and raw["status"] == "in-use"):
                        raise
                if _is_on(await self.cloud.volumes.watch(volume, _is_still, "detach"), server):
                    raise CloudError(
                        f"the guest did not let go of volume {volume}; unmount it first"
                    )
            await self.cloud.servers.watch(
                server, lambda raw: not raw or volume not in attached_volumes(raw), "drop a volume"
            )

    async def free_port(self, port: str) -> None:
        """Clear what a deleted server may have left on a port. Nova refuses a strange DNS name."""
        ports = self.cloud.ports
        if ports.raw[port]["device_id"] and (device := await self._device(port)):
            if await self.cloud.servers.fetch_one(device):
                return
            await self._unclaim(port)
        if ports.raw[port].get("dns_name"):
            await ports.amend(port, {"dns_name": ""})

    async def free_volume(self, volume: str) -> None:
        """Wait for a volume that its last server is giving up, or take it from another node."""
        known = self.cloud.volumes.raw.get(volume, {})
        if known.get("status") == "available" or known.get("multiattach"):
            return
        raw = await self.cloud.volumes.watch(
            volume, lambda raw: not raw or raw["status"] != "detaching", "detach"
        )
        borrowed = raw if volume not in self.cloud.volumes.ours else None
        for attachment in borrowed["attachments"] if borrowed else ():
            holder = self.cloud.servers.ours.get(attachment["server_id"])
            if holder and not self._wants(holder, volume):
                await self.detach_volume(holder.id, volume)

    def _wants(self, server: Observed[Server], volume: str) -> bool:
        node = self.cloud.nodes.get(server.address.node)
        return node is not None and Lookup(volume) in volume_refs(self.cloud, node)

    async def spare(self, found: Observed[Server]) -> None:
        """Keep Nova from deleting, with an adopted server, what the plan keeps."""
        cloud = self.cloud
        for id_, attachment in attached_volumes(found.raw).items():
            if (
                attachment.get("delete_on_termination")
                and cloud.volumes.ref(id_) not in cloud.removing
            ):
                if id_ not in cloud.volumes.ours:
                    continue  # Its owner asked for that.
                if cloud.nova.newest < _EDITABLE_DELETION:
                    raise CloudError(
                        f"Nova would delete volume {id_} with the server, and this cloud cannot "
                        "change that; use --replace to remake both"
                    )
                body = {"volumeAttachment": {"volumeId": id_, "delete_on_termination": False}}
                path = f"/servers/{found.id}/os-volume_attachments/{id_}"
                await cloud.nova.put(path, body, version=_EDITABLE_DELETION)
        for port in list(cloud.ports.by_node[found.address.node].values()):
            # Nova deletes the ports that it made itself, which are nameless and came later.
            made_by_nova = not port.raw["name"] or port.created > found.created
            attached = port.raw["device_id"] == found.id
            if made_by_nova and attached and port.address not in cloud.removing:
                await self._unclaim(port.id)

    async def _unclaim(self, port: str) -> None:
        await self.cloud.ports.amend(port, {"device_id": "", "device_owner": ""})

    async def _device(self, port: str) -> str:
        raw = await self.cloud.ports.watch(port, lambda _: True, "be read")
        return str(raw["device_id"]) if raw else ""

    async def _until_device(self, port: str, device: str) -> None:
        what = "attach" if device else "detach"
        await self.cloud.ports.watch(port, lambda raw: not raw or raw["device_id"] == device, what)


def _is_still(raw: Json | None) -> bool:
    return not raw or raw["status"] not in _UNDER_WAY


def _is_on(raw: Json | None, server: str) -> bool:
    return raw is not None and any(each["server_id"] == server for each in raw["attachments"])
