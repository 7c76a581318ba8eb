"""Creating a server: the checks made at once, then scheduling and booting."""

import base64
import secrets

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.backend import BackendError
from fleetform.sandbox.openstack.cinder import volumes as cinder
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, event, listed, new_id
from fleetform.sandbox.openstack.glance import usable_image
from fleetform.sandbox.openstack.neutron.networks import allocate
from fleetform.sandbox.openstack.nova import groups, info, interfaces, volumes
from fleetform.sandbox.openstack.nova.key_pairs import find_key_pair
from fleetform.sandbox.openstack.nova.server import (
    HOSTNAME,
    METADATA,
    NAME,
    TAG,
    TAGS,
    change,
    fail,
    hostname_for,
)
from fleetform.sandbox.openstack.paging import links
from fleetform.sandbox.openstack.rules import (
    ADDRESS,
    OBJECT,
    TEXT,
    UUID,
    Rules,
    anything,
    checked,
    flag,
    is_true,
    list_of,
    matching,
    one_of,
    optional,
    shape,
    since,
    text,
    unwrap,
    whole,
)
from fleetform.sandbox.openstack.service import NOVA

BASE64 = matching(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
HINT_KEYS = ("os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")
HINTS = {
    "group": UUID,
    **dict.fromkeys(("same_host", "different_host"), lambda v: list_of(UUID)(listed(v))),
    "query": lambda value: isinstance(value, str | dict),
    "build_near_host_ip": ADDRESS,
    "cidr": matching(r"/[0-9a-f.:]+"),
}


def _rules(call: Call) -> Rules:
    tag = since(call, 42, tag=TAG)
    nics = list_of(shape(uuid=UUID, port=optional(UUID), fixed_ip=ADDRESS, **tag))
    disk = shape(
        source_type=one_of("volume", "image", "snapshot", "blank"),
        destination_type=one_of("volume", "local"),
        boot_index=optional(whole(-1)),
        volume_size=whole(1),
        delete_on_termination=flag,
        no_device=anything,
        **dict.fromkeys(("uuid", "device_name", "device_type", "disk_bus", "guest_format"), TEXT),
        **since(call, 67, volume_type=optional(TEXT)),
        **tag,
    )
    files = list_of(shape(path=TEXT, contents=BASE64))
    return {
        "name": NAME,
        "flavorRef": lambda value: isinstance(value, str | int),
        "imageRef": lambda value: value == "" or UUID(value),
        "networks": lambda v: (call.version >= 37 and v in ("auto", "none")) or nics(v),
        "block_device_mapping_v2": list_of(disk),
        "metadata": METADATA,
        "security_groups": list_of(shape("name", name=TEXT)),
        "user_data": lambda value: text(65535)(value) and BASE64(value),
        "config_drive": flag,
        "OS-DCF:diskConfig": one_of("AUTO", "MANUAL"),
        **dict.fromkeys(("key_name", "availability_zone"), NAME),
        **dict.fromkeys(("accessIPv4", "accessIPv6"), ADDRESS),
        "adminPass": TEXT,
        # The sandbox makes one server to a request.
        **dict.fromkeys(("min_count", "max_count"), whole(1, 1)),
        **({"personality": files} if call.version < 57 else {}),
        **since(call, 19, description=optional(TEXT)),
        **since(call, 52, tags=TAGS),
        **since(call, 74, host=TEXT, hypervisor_hostname=TEXT),
        **since(call, 90, hostname=lambda v: HOSTNAME(v) and (call.version >= 94 or "." not in v)),
    }


@NOVA.router.route("POST", "/servers")
def create_server(cloud: Cloud, call: Call) -> Response:
    required = ["name", "flavorRef", *(["networks"] if call.version >= 37 else [])]
    body = checked(unwrap(call, "server"), _rules(call), required)
    top = checked(call.request.json(), dict.fromkeys(("server", *HINT_KEYS), OBJECT))
    hints = top.get(HINT_KEYS[0]) or top.get(HINT_KEYS[1]) or {}
    checked(hints, HINTS, strict=False)
    _check_request(cloud, call, body, hints)
    id, flavor = new_id(), cloud.need("flavor", str(body["flavorRef"]), 400)
    zone = body.get("availability_zone", "").partition(":")[0]
    server = {
        **{key: body.get(key) for key in ("name", "key_name")},
        **{key: body.get(key, "") for key in ("accessIPv4", "accessIPv6")},
        "id": id,
        "tenant_id": PROJECT_ID,
        "user_id": call.user_id,
        "created": cloud.stamp(),
        "metadata": body.get("metadata", {}),
        "tags": sorted(set(body.get("tags", []))),
        "description": body.get("description", body["name"] if call.version < 19 else None),
        "config_drive": "True" if is_true(body.get("config_drive")) else "",
        "OS-DCF:diskConfig": body.get("OS-DCF:diskConfig", "MANUAL"),
        "OS-SRV-USG:launched_at": None,
        "OS-SRV-USG:terminated_at": None,
        "_state": "building",
        "_task": "scheduling",
        "_flavor": flavor,
        "_hostname": body.get("hostname") or hostname_for(body["name"], id),
        "_pinned": zone or None,
        "_zone": zone,
        "_host": None,
        "_group": hints.get("group"),
        "_hints": {key: listed(value) for key, value in hints.items()},
        "_security_groups": _security_groups(cloud, body),
        "_doomed": body["name"] in cloud.settings.failing_boots,
        "_ports": {},
        "_volumes": {},
        # A member cannot read these back through the API. Tests can, from the store.
        "_user_data": body.get("user_data"),
        "_personality": body.get("personality", []),
    }
    nics = _nics(cloud, body.get("networks"))
    _take_disks(cloud, server, body)
    cloud.charge(server, instances=1, cores=flavor["vcpus"], ram=flavor["ram"])
    boot_time = cloud.settings.boot_time
    scheduling = min(cloud.settings.transition_time, boot_time / 2)
    change(cloud, server)
    cloud.later(place_server, "server", server, scheduling, nics=nics, rest=boot_time - scheduling)
    reply = {
        "id": id,
        "links": links(cloud, f"/compute/v2.1/servers/{id}"),
        "OS-DCF:diskConfig": server["OS-DCF:diskConfig"],
        "security_groups": body.get("security_groups") or [{"name": "default"}],
        "adminPass": body.get("adminPass") or secrets.token_urlsafe(9),
    }
    return Response(202, {"server": reply})


def _check_request(cloud: Cloud, call: Call, body: Doc, hints: Doc) -> None:
    zone, key = body.get("availability_zone", ""), body.get("key_name")
    if not cloud.privileged and (":" in zone or body.keys() & {"host", "hypervisor_hostname"}):
        rule = "create:forced_host" if ":" in zone else "create:requested_destination"
        raise HttpError(403, f"Policy doesn't allow servers:{rule} to be performed.")
    if zone and not cloud.store.get("zone", zone.partition(":")[0]):
        raise HttpError(400, "The requested availability zone is not available")
    if key and not find_key_pair(cloud, call.user_id, key):
        raise HttpError(400, "Invalid key_name provided.")
    if len(body.get("metadata", {})) > info.METADATA_ITEMS:
        raise HttpError(403, f"Maximum number of metadata items exceeds {info.METADATA_ITEMS}")
    sizes = [
        len(base64.b64decode(file.get("contents", ""))) for file in body.get("personality", [])
    ]
    if len(sizes) > info.FILES or max(sizes, default=0) > info.FILE_BYTES:
        raise HttpError(403, "Personality file limit exceeded")
    if "group" in hints:
        cloud.need("server_group", hints["group"], 400)
        if cloud.limit("server_group_members") >= 0:
            cloud.check_quota("server_group_members", len(groups.members(cloud, hints["group"])), 1)


def _security_groups(cloud: Cloud, body: Doc) -> list[str]:
    ids = []
    for wish in body.get("security_groups", []):
        if not (group := cloud.named("security_group", wish["name"])):
            raise HttpError(400, f"Security group {wish['name']} not found.")
        ids.append(group["id"])
    return ids


def _nics(cloud: Cloud, wishes: list[Doc] | str | None) -> list[Doc]:
    if wishes == "none":
        return []
    if not wishes or isinstance(wishes, str):
        wishes = [{"uuid": network["id"]} for network in interfaces.own_networks(cloud)]
        if len(wishes) > 1:
            raise HttpError(409, "Multiple possible networks found, use a Network ID.")
    for wish in wishes:
        if wish.get("port"):
            port = interfaces.free_port(cloud, wish["port"], 400)
            addressed = port["fixed_ips"] or port.get("ip_allocation") == "deferred"
            if wish.get("fixed_ip") or not addressed:
                raise HttpError(400, f"Port {port['id']} requires a FixedIP of its own to be used.")
            continue
        network = cloud.need("network", wish.get("uuid", ""), 400)
        if not network["subnets"]:
            raise HttpError(400, f"Network {network['id']} requires a subnet to boot instances on.")
        if wish.get("fixed_ip"):
            try:
                allocate(cloud, network, {"ip_address": wish["fixed_ip"]}, [])
            except HttpError as error:
                raise HttpError(400, error.message) from None
    return wishes


def _take_disks(cloud: Cloud, server: Doc, body: Doc) -> None:
    disks = [disk for disk in body.get("block_device_mapping_v2", []) if not disk.get("no_device")]
    roots = [disk for disk in disks if str(disk.get("boot_index")) == "0"]
    on_volume = any(disk.get("destination_type") == "volume" for disk in roots)
    if len(roots) > 1 or not (on_volume or body.get("imageRef")):
        raise HttpError(400, "Block Device Mapping is Invalid: there must be one boot device.")
    server["_image"] = None
    if body.get("imageRef"):
        image, flavor = usable_image(cloud, body["imageRef"]), server["_flavor"]
        server["_image"] = image["id"]
        if not (on_volume or flavor["disk"] or cloud.privileged):
            raise HttpError(403, "Only volume-backed servers may have a flavor with zero disk.")
        least = max(int(image["min_disk"]), image["size"] / 2**30)
        small_disk = not on_volume and 0 < flavor["disk"] < least
        if small_disk or flavor["ram"] < int(image["min_ram"]):
            raise HttpError(400, "The flavor is too small for the requested image.")
    for disk in disks:
        if disk.get("destination_type") == "volume":
            volume = _volume_for(cloud, server, disk)
            if disk in roots and volume["bootable"] != "true":
                raise HttpError(400, f"Block Device {volume['id']} is not bootable.")
            volumes.reserve(cloud, server, volume, disk, root=disk in roots)


def _volume_for(cloud: Cloud, server: Doc, disk: Doc) -> Doc:
    source = checked(disk, {"source_type": TEXT}, ["source_type"], strict=False)["source_type"]
    if source == "volume":
        return cloud.need("volume", disk.get("uuid", ""), 400)
    body = {"name": "", "size": disk.get("volume_size"), "volume_type": disk.get("volume_type")}
    if source != "blank":
        origin = cloud.need(source, disk.get("uuid", ""), 400)
        body["imageRef" if source == "image" else "snapshot_id"] = origin["id"]
    try:
        return cinder.add_volume(cloud, server["user_id"], body, at_once=True)
    except HttpError as error:
        raise HttpError(403 if error.status == 413 else 400, error.message) from None


@event
def place_server(cloud: Cloud, server: Doc, nics: list[Doc], rest: float) -> None:
    if server["_task"] != "scheduling":
        return
    if not (place := groups.choose_host(cloud, server)):
        fail(cloud, server, "No valid host was found. There are not enough hosts available.")
        return
    try:
        with cloud.store.transaction():
            placed = {**server, "_zone": place[0], "_host": place[1], "_ports": {}}
            for wish in nics:
                interfaces.plug(cloud, placed, wish)
    except HttpError as error:
        fail(cloud, server, f"Build of instance {server['id']} aborted: {error.message}")
        return
    change(cloud, placed, _task="spawning")
    cloud.later(finish_boot, "server", placed, rest)


@event
def finish_boot(cloud: Cloud, server: Doc) -> None:
    if server["_task"] != "spawning":
        return
    try:
        if server["_doomed"]:
            raise BackendError("the sandbox was told to.")
        cloud.backend.power_on(server)
    except BackendError as error:
        for port in interfaces.ports_of(cloud, server):
            interfaces.unplug(cloud, server, port)
        fail(cloud, server, f"Build of instance {server['id']} aborted: {error}")
        return
    for volume_id in server["_volumes"]:
        volumes.connect_volume(cloud, server, volume_id)
    server["OS-SRV-USG:launched_at"] = cloud.stamp(".000000")
    change(cloud, server, _state="active", _task=None)
