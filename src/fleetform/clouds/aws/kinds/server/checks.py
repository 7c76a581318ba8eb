"""Finds in the plan the launches and resizes that EC2 would refuse once the node is down."""

from collections.abc import Iterator

from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.server.instance import Instance
from fleetform.clouds.aws.kinds.server.launch import slot
from fleetform.clouds.shared import taken_devices
from fleetform.model.marks import to_tags
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem

TAG_LIMIT = 50


def launch_problems(change: Change, seen: AwsObservation) -> Iterator[Problem]:
    desired, catalog = change.desired, seen.catalog
    assert isinstance(desired, Instance)
    node, flavor = seen.nodes[change.address.node], desired.flavor.id
    if change.action is Action.UPDATE and change.found:
        if is_resize(change) and (why := catalog.mismatch(change.found.raw, flavor)):
            yield Problem(
                f"Cannot resize {node.key} to {flavor}",
                f"The system on its root disk {why}.",
                f"Choose another, or rebuild it from a suitable image with --replace {node.key}.",
                node.locate("flavor"),
            )
        yield from taken_devices(change, node, slot)
        return
    image, at = catalog.images.get(desired.image.id, {}), node.locate("image")
    marks = len(to_tags(seen.owner.largest_mark(desired)))
    if len({*desired.metadata, *desired.default_tags}) > (room := TAG_LIMIT - marks - 1):
        cause = f"Beside its name and its owner mark, {node.key} has room for {room}."
        yield Problem(
            "Too many entries in metadata", cause, "Remove some.", node.locate("metadata")
        )
    if why := catalog.mismatch(image, flavor):
        fix = "Change the image or the flavor."
        yield Problem(f"{desired.image} cannot run on {flavor}", f"The image {why}.", fix, at)
    if (state := image.get("State", "available")) != "available":
        fix = "Wait until it is available, or choose another."
        yield Problem(f"The image {desired.image} is not ready", f"It is {state}.", fix, at)
    if desired.spot and "spot" not in catalog.flavors.get(flavor, {}).get(
        "SupportedUsageClasses", ["spot"]
    ):
        cause, fix = "AWS offers it only on demand.", "Remove spot, or change the flavor."
        yield Problem(f"{flavor} has no spot instances", cause, fix, node.locate("spot"))
    if (root := image.get("RootDeviceName")) in desired.volumes.values():
        cause, fix = f"{desired.image} boots from it.", "Give the volume another device."
        yield Problem(f"The device {root} is taken", cause, fix, node.locate("volumes"))


def is_resize(change: Change) -> bool:
    return change.action is Action.UPDATE and any(diff.name == "flavor" for diff in change.diffs)


async def read_flag(client: Client, instance: str, name: str) -> bool:
    """Read an attribute that no listing shows, such as "DisableApiStop"."""
    action, attribute = "ec2:DescribeInstanceAttribute", name[0].lower() + name[1:]
    reply = await client.optional(action, InstanceId=instance, Attribute=attribute)
    return bool(reply.get(name, {}).get("Value"))
