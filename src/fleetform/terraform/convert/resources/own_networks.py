"""What the clouds share in making a network of the configuration the fleet's own."""

import re
from collections.abc import Callable, Container, Iterable
from itertools import chain, count
from typing import TypeVar

from fleetform.clouds import PROVIDERS
from fleetform.terraform.convert.links import Resource, literal
from fleetform.terraform.convert.resources.server import Nic, Settings

T = TypeVar("T")


def by_network(
    users: Iterable[T], network_of: Callable[[T], Resource | None]
) -> dict[Resource | None, list[T]]:
    found: dict[Resource | None, list[T]] = {}
    for each in users:
        found.setdefault(network_of(each), []).append(each)
    return found


def add(networks: Settings, network: Resource | None, settings: Settings, nics: list[Nic]) -> None:
    """Put a network under a free name, and the NICs on that network."""
    wanted = (literal(network.name) or network.label) if network else "main"
    name = free_name(wanted, networks)
    networks[name] = settings
    for nic in nics:
        nic.settings["network"] = name


def free_name(wanted: str, taken: Container[str]) -> str:
    stem = "-".join(re.findall(r"[a-z0-9]+", wanted.lower()))[:40] or "main"
    return next(n for n in chain([stem], (f"{stem}-{n}" for n in count(2))) if n not in taken)


def mtu(network: Resource, cloud: str) -> Settings:
    given = literal(network.peek("mtu"))
    if not (given.isdecimal() and int(given[:9]) in PROVIDERS[cloud].network.mtus):
        return {}
    network.take("mtu")
    return {"mtu": int(given)}
