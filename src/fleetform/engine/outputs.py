"""What is there now, as `output --json` prints it and as templates see it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.resource import Observed
from fleetform.spec.peers import peer_values


def peers(driver: type[AnyDriver], view: View[Any]) -> dict[str, Any]:
    ips_of, balancer_of = partial(driver.private_ips, view), partial(driver.balancer_outputs, view)
    return peer_values(view.fleet, view.nodes, ips_of, balancer_of)


def outputs(driver: AnyDriver, view: View[Any], show_secrets: bool = False) -> dict[str, Any]:
    """Return the outputs of the nodes that have a server."""
    nodes = {}
    for key, node in view.nodes.items():
        if server := view.live.get(Address(key, "server")):
            nodes[key] = {
                "name": server.resource.name,
                "group": node.group,
                "zone": server.resource.zone,
                "instance_id": server.id,
                **build_of(view, server),
                "private_ips": driver.private_ips(view, node),
                **driver.node_outputs(view, node),
                **dict.fromkeys(() if show_secrets else driver.secret_outputs),
            }
    balancers = {name: driver.balancer_outputs(view, name) for name in view.fleet.load_balancers}
    if not show_secrets and view.fleet.secrets:
        nodes, balancers = _redacted([nodes, balancers], view.fleet.redact)
    return {
        "format_version": 1,
        "fleet": view.fleet.name,
        "nodes": nodes,
        "load_balancers": {name: values for name, values in balancers.items() if values},
    }


def build_of(view: View[Any], server: Observed[Any]) -> dict[str, str | None]:
    """Return a server's flavor, and the image that it or its boot volume was made from."""
    boot = view.live.get(Address(server.address.node, "boot_volume"))
    image = server.resource.image or (boot and boot.resource.image)
    return {"flavor": str(server.resource.flavor), "image": str(image) if image else None}


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value
