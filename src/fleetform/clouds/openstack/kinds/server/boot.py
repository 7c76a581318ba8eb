"""The request that makes a server, at the oldest microversion that can say it."""

import base64

from fleetform.clouds import passthrough
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.attachments import MULTIATTACH
from fleetform.clouds.openstack.kinds.base import given
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.clouds.openstack.settings import Settings
from fleetform.engine.run import Run
from fleetform.model import marks
from fleetform.model.marks import Mark
from fleetform.spec.cloud_init import packed

TAGS, NETWORK_MODE, HYPERVISOR = 26, 37, 74
_TAGS_AT_BOOT, _LAST_PERSONALITY = 52, 56


def boot_ports(run: Run[Client, Catalog], server: Server) -> list[str]:
    return [run.id_of(port) for port in server.nics if port in server.boot_ports]


def boot_request(run: Run[Client, Catalog], server: Server, mark: Mark) -> tuple[Json, int]:
    version = HYPERVISOR if server.hypervisor else MULTIATTACH
    version = min(_LAST_PERSONALITY if server.personalities else version, run.catalog.nova_version)
    # We delete volumes ourselves: Nova would take one that the next server is to boot from.
    disk = {"source_type": "volume", "destination_type": "volume", "delete_on_termination": False}
    disks = [
        given({**disk, "uuid": run.id_of(ref), "boot_index": -1, "device_name": device})
        for ref, device in server.devices.items()
    ]
    if server.boot_volume:
        root = {"uuid": run.id_of(server.boot_volume), "boot_index": 0}
        disks.insert(0, disk | root | server.boot_device)
    elif disks and server.image:
        image = {"source_type": "image", "destination_type": "local", "uuid": server.image.id}
        disks.insert(0, {**image, "boot_index": 0, "delete_on_termination": True})
    user_data = run.user_data(server)
    files = [
        {"path": path, "contents": _base64(text.encode())}
        for path, text in server.personalities.items()
    ]
    # Given an empty list, Nova would guess a network.
    ports = [{"port": id_} for id_ in boot_ports(run, server)]
    body = {
        "name": server.name,
        "flavorRef": server.flavor.id,
        "imageRef": server.image.id if server.image else "",
        "networks": server.network_mode or ports or "none",
        "block_device_mapping_v2": disks or None,
        "availability_zone": server.zone_hints or server.zone,
        "key_name": server.key_pair.id if server.key_pair else None,
        "metadata": server.metadata | marks.to_tags(mark),
        "tags": sorted(server.tags) if server.tags and version >= _TAGS_AT_BOOT else None,
        "user_data": _base64(packed(user_data, Settings.user_data_limit)) if user_data else None,
        "config_drive": server.drive,
        "adminPass": server.admin_pass,
        "personality": files or None,
        **passthrough.to_request(server),
    }
    group = {"group": run.id_of(server.server_group)} if server.server_group else {}
    return given(
        {"server": given(body), "os:scheduler_hints": server.hints | group or None}
    ), version


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
