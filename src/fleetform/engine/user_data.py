"""A node's user data as it would be sent now, for people to read."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.guest import build
from fleetform.engine.observation import Observation, View
from fleetform.engine.observe import observe
from fleetform.model.address import Address, Ref
from fleetform.model.guest import Guest
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.resource import Machine
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import STAND_IN_ID, Node
from fleetform.spec.peers import STAND_IN, peer_values


async def user_data(driver: AnyDriver, key: str, show_secrets: bool = False) -> dict[str, Any]:
    """Return what `render --json` prints."""
    _check_is_node(driver.fleet, key)
    view = await observe(driver)
    node = view.nodes[key]
    stand_ins: list[str] = []
    peers = cache(lambda: _peers(driver, view, stand_ins))
    guest = _guest(driver, view, key)
    text = node.user_data(peers, guest)
    shown = text if show_secrets else node.user_data_without_secrets(peers, guest)
    return {
        "format_version": 1,
        "fleet": view.fleet.name,
        "node": key,
        "user_data": shown or None,
        "secrets_hidden": shown != text,
        "stand_ins": stand_ins,
    }


def _check_is_node(fleet: Fleet, key: str) -> None:
    if key in fleet.members:
        return
    cause, fix = f"Fleet {fleet.name} has no such node.", suggest(key, fleet.members)
    if members := fleet.targets((key,)):
        cause, fix = "It is a group.", f"Name one of its nodes, such as {members[0]}."
    raise FleetError(Problem(f"Unknown node {key}", cause, fix))


def _guest(driver: AnyDriver, view: Observation[Any], key: str) -> Guest | None:
    """Return what it is told of its own machine. A volume still to be made has an id of zeros."""
    if not (view.nodes[key].user_data_varies or view.nodes[key].settings.volumes):
        return None

    def id_of(ref: Ref) -> str:
        if not isinstance(ref, Address):
            return ref.id
        return view.live[ref].id if ref in view.live else STAND_IN_ID

    servers = (each for each in build(type(driver), view) if isinstance(each, Machine))
    return next(each for each in servers if each.address.node == key).guest(id_of)


def _peers(driver: AnyDriver, view: View[Any], stand_ins: list[str]) -> dict[str, Any]:
    """Return the real peers, and list in `stand_ins` those whose addresses are still to be made."""

    def ips_of(node: Node) -> list[str]:
        ips = driver.private_ips(view, node)
        if ips or Address(node.key, "server") in view.live:
            return ips
        ips = [next(iter(nic.addresses), STAND_IN) for nic in node.settings.nics]
        if STAND_IN in ips:
            stand_ins.append(node.key)
        return ips

    def balancer_of(name: str) -> Mapping[str, Any]:
        outputs = driver.balancer_outputs(view, name) or {}
        if outputs.get("address"):
            return outputs
        stand_ins.append(name)
        return {**outputs, "address": STAND_IN}

    return peer_values(view.fleet, view.nodes, ips_of, balancer_of)
