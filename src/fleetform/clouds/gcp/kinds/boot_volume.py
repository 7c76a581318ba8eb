"""A boot disk that outlives its instance. Any other boot disk is part of its Server."""

from dataclasses import dataclass, replace

from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import boot_disk
from fleetform.clouds.gcp.kinds.volume import Volume, Volumes, arguments, differs
from fleetform.clouds.gcp.names import path_of
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, cannot_shrink, replaces, updates


@dataclass(frozen=True, kw_only=True)
class BootVolume(Volume):
    setting, boots = "boot_volume", True

    size: int | None = updates(
        None, effect=NONE, setting="boot_volume", terraform="size", refuse=cannot_shrink
    )
    type: Lookup | None = replaces(None, setting="boot_volume")
    image: Lookup | None = replaces(None, setting="image", remembered="text")


def _arguments(export: Job, volume: BootVolume) -> Body:
    return arguments(export, volume) | {"image": str(volume.image)}


class BootVolumes(Volumes):
    name, resource = "boot_volume", BootVolume
    terraform = replace(mapping("disk", _arguments), ignored_after_import=differs)

    def body(self, desired: Volume) -> Doc:
        assert isinstance(desired, BootVolume)
        image = {} if desired.origin else {"sourceImage": desired.image and desired.image.id}
        return super().body(desired) | image

    async def create(self, desired: Volume, mark: Mark) -> str | Observed[Volume]:
        """An instance that stays has its boot disk already, which only needs the mark."""
        server = self.run.live.get(Address(desired.address.node, "server"))
        if not server or server.id in self.run.deletions or desired.address.key:
            return await super().create(desired, mark)
        path = path_of(boot_disk(server.raw)["source"])
        await self.write_mark(self.parse(await self.client.get(path), mark, self.run), mark)
        return self.read([await self.client.get(path)])[0]

    async def delete(self, found: Observed[Volume]) -> None:
        """While its instance runs on it, it only becomes part of that instance again."""
        doc = await self.client.find(self.path(found.raw)) or {}
        if any(self.run.listing.address(path_of(user)) for user in doc.get("users", ())):
            await self.write_mark(found, None)
        else:
            await super().delete(found)
