"""The calls that make, change and delete instances."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from fleetform.clouds.gcp import instance
from fleetform.clouds.gcp.instance import MARK, SSH_KEYS
from fleetform.clouds.gcp.kind import ComputeKind
from fleetform.clouds.gcp.names import Doc, path_of
from fleetform.clouds.gcp.resources import Server
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change, Diff
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed

NEEDS_STOP = {"name", "flavor", "service_account"}


class Servers(ComputeKind[Server]):
    name, listing = "server", "aggregated/instances"

    def read(self, doc: Doc, address: Address) -> Server:
        return instance.read(self.cloud, doc, address)

    def scope(self, desired: Server) -> str:
        return f"zones/{desired.zone}"

    def body(self, desired: Server) -> Doc:
        return instance.write(self.cloud, desired)

    def mark_of(self, doc: Doc) -> Mark | None:
        return instance.mark_of(doc)

    def marked(self, body: Doc, mark: Mark) -> Doc:
        metadata = instance.metadata_of(body) | {MARK: instance.mark_text(mark, body)}
        del body["zone"]  # Only the path may say it.
        return body | {"metadata": {"items": instance.items(metadata)}}

    def check(self, change: Change) -> Iterator[Problem]:
        """Compute would refuse these only once the old instance is gone."""
        server = change.desired
        if not isinstance(server, Server):
            return
        locate = self.cloud.nodes[server.address.node].locate
        least = self.cloud.catalog.image_size(server.image) if server.image else 0
        if change.action is not Action.UPDATE and (server.boot_size or least) < least:
            cause, fix = f"{server.image} takes {least} GiB.", f"Set size to {least} or more."
            yield Problem("The boot disk is too small", cause, fix, locate("boot_volume", "size"))
        if server.flavor.id and len(server.nics) > (most := max(2, server.cpus)):
            cause, fix = f"{server.flavor} takes {most} at most.", "Choose one with more vCPUs."
            yield Problem("Too many NICs for the flavor", cause, fix, locate("nics"))
        for device, count in Counter(server.volumes.values()).items():
            if count > 1:
                cause, fix = "A device is named after its volume.", "Give one a device of its own."
                yield Problem(f"Two volumes are the device {device}", cause, fix, locate("volumes"))

    async def write_mark(self, found: Observed[Server], mark: Mark | None) -> None:
        def edit(doc: Doc, metadata: dict[str, str]) -> dict[str, str]:
            metadata.pop(MARK, None)
            return metadata | ({MARK: instance.mark_text(mark, doc)} if mark else {})

        await self._edit_metadata(found.raw, edit)

    async def let_go(self, found: Observed[Server]) -> None:
        """Other software may have tied a data disk's life to the instance's."""
        doc = await self.api.find(self.path(found.raw)) or {}
        for disk in instance.data_disks(doc):
            if disk.get("autoDelete"):
                device = disk["deviceName"]
                await self._do(doc, "setDiskAutoDelete", autoDelete="false", deviceName=device)

    async def detach(self, doc: Doc, disk_path: str) -> None:
        for disk in instance.data_disks(doc):
            if path_of(disk["source"]) == disk_path:
                await self._do(doc, "detachDisk", deviceName=disk["deviceName"])

    async def change(self, update: Update[Server]) -> None:
        doc, diffs = update.found.raw, update.diffs
        if diffs.keys() & {"metadata", "ssh_keys"}:
            await self._edit_metadata(doc, lambda _, metadata: _new_metadata(metadata, diffs))
        if "labels" in diffs:
            await self.api.edit(self.path(doc), "/setLabels", lambda now: _new_labels(now, diffs))
        if diffs.keys() & {"tags", "firewall_tags"}:
            await self.api.edit(self.path(doc), "/setTags", lambda now: _new_tags(now, diffs))
        if "boot_size" in diffs:
            disk = path_of(instance.boot_disk(doc)["source"])
            await self.api.write("POST", f"{disk}/resize", {"sizeGb": str(diffs["boot_size"].new)})
            self.cloud.catalog.disks[disk] = await self.api.get(disk)
        if "volumes" in diffs:
            await self._change_volumes(update)
        if "floating_ip" in diffs:
            await self._change_public(update)
        await self._change_power(update)

    async def _do(self, doc: Doc, action: str, body: Doc | None = None, **query: str) -> None:
        await self.api.write("POST", f"{self.path(doc)}/{action}", body, urgent=False, **query)

    async def _edit_metadata(
        self, doc: Doc, edit: Callable[[Doc, dict[str, str]], dict[str, str]]
    ) -> None:
        def body(now: Doc) -> Doc:
            items = instance.items(edit(now, instance.metadata_of(now)))
            return {"items": items, "fingerprint": now["metadata"]["fingerprint"]}

        await self.api.edit(self.path(doc), "/setMetadata", body)

    async def _change_volumes(self, update: Update[Server]) -> None:
        doc, old, new = update.found.raw, update.found.resource.volumes, update.diffs["volumes"].new
        for disk, device in old.items():
            if new.get(disk) != device:
                await self._do(doc, "detachDisk", deviceName=device)
        for disk, device in new.items():
            if old.get(disk) != device:
                await self._do(
                    doc, "attachDisk", instance.attachment(self.cloud.path(disk), device)
                )

    async def _change_public(self, update: Update[Server]) -> None:
        doc, old, new = (
            update.found.raw,
            update.found.resource.floating_ip,
            update.desired.floating_ip,
        )
        touched = {public.nic for public in (old, new) if public}
        for nic in doc["networkInterfaces"]:
            for config in nic.get("accessConfigs", []) if nic["name"] in touched else ():
                await self._do(
                    doc,
                    "deleteAccessConfig",
                    networkInterface=nic["name"],
                    accessConfig=config["name"],
                )
        if new:
            config = instance.access_config(self.cloud, new)
            await self._do(doc, "addAccessConfig", config, networkInterface=new.nic)

    async def _change_power(self, update: Update[Server]) -> None:
        doc, now = update.found.raw, update.found.resource.power_state
        wanted = update.desired.power_state if "power_state" in update.diffs else now
        offline = NEEDS_STOP & update.diffs.keys()
        if now != "stopped" and (offline or wanted == "stopped"):
            # Compute insists on being told what becomes of local SSDs. Their data must stay.
            keep = {"discardLocalSsd": "false"} if update.found.resource.local_ssds else {}
            await self._do(doc, "stop", None, **keep)
            now = "stopped"
        refusal = None
        try:
            await self._change_stopped(update, offline)
        except CloudError as error:
            refusal = error  # A refused change must not leave the node down.
        if wanted == "running" and now != "running":
            await self._do(doc, "resume" if now == "suspended" else "start")
        if refusal:
            raise refusal

    async def _change_stopped(self, update: Update[Server], fields: set[str]) -> None:
        doc, desired = update.found.raw, update.desired
        if "flavor" in fields:
            machine_type = f"{path_of(doc['zone'])}/machineTypes/{desired.flavor.id}"
            await self._do(doc, "setMachineType", {"machineType": machine_type})
        if "service_account" in fields:
            await self._do(doc, "setServiceAccount", instance.account(desired.service_account))
        if "name" in fields:
            # The mark must name today's boot disk before the name that it knows is gone.
            await self.write_mark(update.found, update.interim_mark)
            await self._do(doc, "setName", {"currentName": doc["name"], "name": desired.name})
            await self.write_mark(update.found, update.interim_mark)


# Each of these applies only the difference, so that what was added since our reading survives.


def _edit_map(current: Mapping[str, str], diff: Diff | None) -> dict[str, str]:
    old, new = (diff.old, diff.new) if diff else ({}, {})
    kept = {key: value for key, value in current.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if old.get(key) != value}


def _edit_list(current: Iterable[str], diff: Diff | None) -> list[str]:
    old, new = (diff.old, diff.new) if diff else (frozenset(), frozenset())
    kept = [item for item in current if item in new or item not in old]
    return kept + sorted(new - old - set(kept))


def _new_metadata(metadata: dict[str, str], diffs: Mapping[str, Diff]) -> dict[str, str]:
    metadata = _edit_map(metadata, diffs.get("metadata"))
    if "ssh_keys" in diffs:
        lines = _edit_list(instance.key_lines(metadata), diffs["ssh_keys"])
        metadata.pop(SSH_KEYS, None)
        metadata |= {SSH_KEYS: "\n".join(lines)} if lines else {}
    return metadata


def _new_labels(doc: Doc, diffs: Mapping[str, Diff]) -> Doc:
    labels = _edit_map(doc.get("labels", {}), diffs["labels"])
    return {"labels": labels, "labelFingerprint": doc["labelFingerprint"]}


def _new_tags(doc: Doc, diffs: Mapping[str, Diff]) -> Doc:
    tags = _edit_list(doc["tags"].get("items", []), diffs.get("tags"))
    items = _edit_list(tags, diffs.get("firewall_tags"))
    return {"items": items, "fingerprint": doc["tags"]["fingerprint"]}
