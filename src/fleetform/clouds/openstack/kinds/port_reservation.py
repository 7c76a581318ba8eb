"""Reserves a node's port number on a balancer while its listener is being replaced.

The listener is the only record of the number, so a run that died between deleting it and making
its successor would move the port. For that while, a tag on the node's Neutron port holds it.
"""

from collections.abc import Iterator

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.endpoints import PORTS
from fleetform.engine.observation import View
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.values import digest


def reserved(view: View[Catalog], listener: Address) -> int | None:
    numbers = (tag.rpartition("-")[2] for _, tag in _tags(view, listener))
    return next((int(number) for number in numbers if number.isdecimal()), None)


async def reserve(run: Run[Client, Catalog], listener: Address, number: int) -> None:
    ports = run.listing.of_node("port", listener.node)
    staying = next((id_ for id_ in ports if id_ not in run.deletions), None)
    if (
        staying
        and "standard-attr-tag" in run.catalog.extensions
        and reserved(run, listener) != number
    ):
        await clear(run, listener)
        tag = f"{_prefix(listener)}{number}"
        await run.client.neutron.put(f"/ports/{staying}/tags/{tag}")
        port = run.listing.docs("port")[staying]
        PORTS.store(run.listing, [port | {"tags": [*port.get("tags", ()), tag]}])


async def clear(run: Run[Client, Catalog], listener: Address) -> None:
    for id_, tag in list(_tags(run, listener)):
        await run.client.neutron.delete(f"/ports/{id_}/tags/{tag}")


def _prefix(listener: Address) -> str:
    # Older Neutron takes 60 characters, and no slash.
    return f"fleetform-port-{digest(listener.key, '')}-"


def _tags(view: View[Catalog], listener: Address) -> Iterator[tuple[str, str]]:
    for id_, port in view.listing.of_node("port", listener.node).items():
        for tag in port.get("tags") or ():
            if tag.startswith(_prefix(listener)):
                yield id_, tag
