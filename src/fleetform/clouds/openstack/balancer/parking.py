"""Where a node's port number waits while its listener is being replaced.

The listener is the only record of the number, so a run that died between deleting it and making
its successor would move the port. For that while, a tag on the node's Neutron port holds it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleetform.model.address import Address
from fleetform.model.values import digest

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


def parked(cloud: "OpenStack", listener: Address) -> int | None:
    numbers = (tag.rpartition("-")[2] for _, tag in _tags(cloud, listener))
    return next((int(number) for number in numbers if number.isdecimal()), None)


async def park(cloud: "OpenStack", listener: Address, number: int) -> None:
    staying = [id_ for id_ in cloud.ports.by_node[listener.node] if id_ not in cloud.removals]
    if staying and "standard-attr-tag" in cloud.extensions and parked(cloud, listener) != number:
        await clear(cloud, listener)
        tag = f"{_prefix(listener)}{number}"
        await cloud.neutron.put(f"/ports/{staying[0]}/tags/{tag}")
        cloud.ports.raw[staying[0]].setdefault("tags", []).append(tag)


async def clear(cloud: "OpenStack", listener: Address) -> None:
    for id_, tag in list(_tags(cloud, listener)):
        await cloud.neutron.delete(f"/ports/{id_}/tags/{tag}")


def _prefix(listener: Address) -> str:
    # Older Neutron takes 60 characters, and no slash.
    return f"fleetform-port-{digest(listener.key, '')}-"


def _tags(cloud: "OpenStack", listener: Address) -> Iterator[tuple[str, str]]:
    for id_ in cloud.ports.by_node[listener.node]:
        for tag in cloud.ports.raw[id_].get("tags") or ():
            if tag.startswith(_prefix(listener)):
                yield id_, tag
