"""Volume actions: extend, retype and set bootable."""

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cinder.info import volume_type
from fleetform.sandbox.openstack.cinder.volumes import begin, change, check_status
from fleetform.sandbox.openstack.cloud import Call, Cloud
from fleetform.sandbox.openstack.rules import TEXT, anything, checked, flag, is_true, one_of, whole
from fleetform.sandbox.openstack.service import CINDER


def _extend(cloud: Cloud, call: Call, volume: Doc, body: Doc) -> int:
    size = int(checked(body, {"new_size": whole(1)}, ["new_size"])["new_size"])
    check_status("volume", volume, "available", *(["in-use"] if call.version >= 42 else []))
    if size <= volume["size"]:
        raise HttpError(400, f"New size must be greater than current size ({volume['size']}).")
    cloud.charge(volume, volumes=1, gigabytes=size)
    begin(cloud, "volume", volume, "extending", size=size)
    return 202


def _retype(cloud: Cloud, call: Call, volume: Doc, body: Doc) -> int:
    rules = {"new_type": TEXT, "migration_policy": one_of("never", "on-demand", None)}
    kind = volume_type(cloud, checked(body, rules, ["new_type"])["new_type"])
    check_status("volume", volume, "available", "in-use")
    if kind["id"] == volume["volume_type_id"]:
        raise HttpError(400, "Invalid input received: the new volume type must be different.")
    begin(cloud, "volume", volume, "retyping", volume_type=kind["name"], volume_type_id=kind["id"])
    return 202


def _set_bootable(cloud: Cloud, call: Call, volume: Doc, body: Doc) -> int:
    bootable = is_true(checked(body, {"bootable": flag}, ["bootable"])["bootable"])
    change(cloud, "volume", volume, bootable=str(bootable).lower())
    return 200


ACTIONS = {"os-extend": _extend, "os-retype": _retype, "os-set_bootable": _set_bootable}


@CINDER.router.route("POST", "/volumes/{id}/action")
def act(cloud: Cloud, call: Call, id: str) -> Response:
    for name, body in checked(call.request.json(), dict.fromkeys(ACTIONS, anything)).items():
        return Response(ACTIONS[name](cloud, call, cloud.need("volume", id), body))
    raise HttpError(400, "The request names no action.")
