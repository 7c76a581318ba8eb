"""The calls that make, change and delete instances."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import boot_disk, data_disks, metadata_of
from fleetform.clouds.gcp.kinds.base import ComputeKind
from fleetform.clouds.gcp.kinds.server import document
from fleetform.clouds.gcp.kinds.server.document import MARK, SSH_KEYS
from fleetform.clouds.gcp.kinds.server.resource import Server
from fleetform.clouds.gcp.kinds.server.terraform import MAPPING
from fleetform.clouds.gcp.kinds.volume import Volumes
from fleetform.clouds.gcp.names import path_of
from fleetform.clouds.gcp.relations import path_to
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.snapshot import Snapshot, View
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change, Diff
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Observed

NEEDS_STOP = {"name", "flavor", "service_account"}


class Servers(ComputeKind[Server]):
    name, collection = "server", "aggregated/instances"
    resource = Server
    terraform = MAPPING

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Server:
        return document.read(view, doc, address)

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return document.mark_of(doc)

    def body(self, desired: Server) -> Doc:
        return document.write(self.run, desired)

    def marked(self, body: Doc, mark: Mark) -> Doc:
        metadata = metadata_of(body) | {MARK: document.mark_text(mark, body)}
        del body["zone"]  # Only the path may say it.
        return body | {"metadata": {"items": document.items(metadata)}}

    @classmethod
    def check(cls, change: Change, snapshot: Snapshot[Catalog]) -> Iterator[Problem]:
        """Compute would refuse these only once the old instance is gone."""
        server = change.desired
        if not isinstance(server, Server):
            return
        locate = snapshot.nodes[server.address.node].locate
        least = int(
            snapshot.catalog.doc(Reference("image", str(server.image))).get("diskSizeGb", 0)
        )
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
            return metadata | ({MARK: document.mark_text(mark, doc)} if mark else {})

        await self._edit_metadata(found.raw, edit)

    async def detach(self, found: Observed[Server]) -> None:
        """Other software may have tied a data disk's life to the instance's."""
        doc = await self.client.find(self.path(found.raw)) or {}
        for disk in data_disks(doc):
            if disk.get("autoDelete"):
                device = disk["deviceName"]
                await self._do(doc, "setDiskAutoDelete", autoDelete="false", deviceName=device)

    async def change(self, update: Update[Server]) -> None:
        doc, diffs = update.found.raw, update.diffs
        if diffs.keys() & {"metadata", "ssh_keys"}:
            await self._edit_metadata(doc, lambda _, metadata: _new_metadata(metadata, diffs))
        if "labels" in diffs:
            await self.client.edit(
                self.path(doc), "/setLabels", lambda now: _new_labels(now, diffs)
            )
        if diffs.keys() & {"tags", "firewall_tags"}:
            await self.client.edit(self.path(doc), "/setTags", lambda now: _new_tags(now, diffs))
        if "boot_size" in diffs:
            disk = path_of(boot_disk(doc)["source"])
            await self.client.write(
                "POST", f"{disk}/resize", {"sizeGb": str(diffs["boot_size"].new)}
            )
            self.run.listing.add(Volumes, [await self.client.get(disk)])
        if "volumes" in diffs:
            await self._change_volumes(update)
        if "floating_ip" in diffs:
            await self._change_public(update)
        await self._change_power(update)

    async def _do(self, doc: Doc, action: str, body: Doc | None = None, **query: str) -> None:
        await self.client.write("POST", f"{self.path(doc)}/{action}", body, urgent=False, **query)

    async def _edit_metadata(
        self, doc: Doc, edit: Callable[[Doc, dict[str, str]], dict[str, str]]
    ) -> None:
        def body(now: Doc) -> Doc:
            items = document.items(edit(now, metadata_of(now)))
            return {"items": items, "fingerprint": now["metadata"]["fingerprint"]}

        await self.client.edit(self.path(doc), "/setMetadata", body)

    async def _change_volumes(self, update: Update[Server]) -> None:
        doc, old, new = update.found.raw, update.found.resource.volumes, update.diffs["volumes"].new
        for disk, device in old.items():
            if new.get(disk) != device:
                await self._do(doc, "detachDisk", deviceName=device)
        for disk, device in new.items():
            if old.get(disk) != device:
                await self._do(
                    doc, "attachDisk", document.attachment(path_to(self.run, disk), device)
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
            config = document.access_config(self.run, new)
            await self._do(doc, "addAccessConfig", config, networkInterface=new.nic)

    async def _change_power(self, update: Update[Server]) -> None:
        doc, now = update.found.raw, update.found.resource.power_state
        wanted = update.desired.power_state if "power_state" in update.diffs else now
        offline = NEEDS_STOP & update.diffs.keys()
        if now != "stopped" and (offline or wanted == "stopped"):
            await self.stop(update.found)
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

    async def restart(self, found: Observed[Server]) -> None:
        """Compute's own `reset` cuts the power, so this stops the instance and starts it."""
        if found.resource.running:
            await self.stop(found)
        await self._do(
            found.raw, "resume" if found.resource.power_state == "suspended" else "start"
        )

    async def stop(self, found: Observed[Server]) -> None:
        # Compute insists on being told what becomes of local SSDs. Their data must stay.
        keep = {"discardLocalSsd": "false"} if found.resource.local_ssds else {}
        await self._do(found.raw, "stop", None, **keep)

    async def _change_stopped(self, update: Update[Server], fields: set[str]) -> None:
        doc, desired = update.found.raw, update.desired
        if "flavor" in fields:
            machine_type = f"{path_of(doc['zone'])}/machineTypes/{desired.flavor.id}"
            await self._do(doc, "setMachineType", {"machineType": machine_type})
        if "service_account" in fields:
            await self._do(doc, "setServiceAccount", document.account(desired.service_account))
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
        lines = _edit_list(document.key_lines(metadata), diffs["ssh_keys"])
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
