"""`export`: the resources that a plan would want, written as Terraform."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetform.api import Connection
from fleetform.clouds import PROVIDERS
from fleetform.clouds.terraform import Choices, Export
from fleetform.engine import guest
from fleetform.engine.listing import MutableListing
from fleetform.engine.observation import Findings, Observation, View
from fleetform.engine.observe import observe, parse_all
from fleetform.model.address import Address
from fleetform.model.plan import Target
from fleetform.model.problems import FleetError, Location, Problem
from fleetform.model.resource import Resource, unresolved
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.terraform import pins as folders
from fleetform.terraform.configuration import Configuration
from fleetform.terraform.pins import Pins
from fleetform.topology.references import references


@dataclass(frozen=True)
class Exported:
    files: list[str]
    resources: int
    imports: int
    variables: list[str]
    notes: list[str]


def export(connection: Connection, folder: Path, force: bool = False) -> Exported:
    """Write the fleet, with an import for each resource that exists."""
    pins = folders.read(folder, connection.fleet)
    if pins.files and not connection.perform(observe).observed:
        raise FleetError(
            Problem(
                f"The cloud has no marks of fleet {connection.fleet.name}",
                "If Terraform runs it now, this export would forget its zones and ports.",
                "Add --offline to keep them, or export to another folder.",
                Location(str(folder)),
            )
        )
    plan = connection.plan()
    notes = [f"{found.address} is not in the file, and is left out." for found in plan.retained]
    if plan.changes and not plan.is_new:
        notes.append(
            "The cloud differs from the file. Terraform will not see what an import cannot read, "
            "nor delete what the file has dropped: run `fleetform apply` first, and export again."
        )
    job = Export(pins.chosen, {}, plan.seen, plan.desired, pins.early_defaults)
    exported = _write(job, folder, pins, force, online=True)
    return replace(exported, notes=notes + exported.notes)


def export_offline(fleet: Fleet, folder: Path, force: bool = False) -> Exported:
    """Write the fleet with no cloud, keeping what the folder's last export pinned."""
    pins = folders.read(folder, fleet)
    bridge, choices = PROVIDERS[fleet.cloud].terraform, Choices(pins.chosen, {})
    seen = _offline_observation(fleet, pins, choices)
    desired = {each.address: each for each in guest.build(bridge.driver, seen)}
    values = (getattr(r, name) for r in desired.values() for name in vars(r))
    if problems := [each.problem for v in values for each in unresolved(v) if each.problem]:
        raise FleetError(*problems)
    # What the observation was given is nothing to import.
    job = Export(
        choices.earlier, choices.pins, replace(seen, live={}), desired, pins.early_defaults
    )
    return _write(job, folder, pins, force, online=False)


def _offline_observation(fleet: Fleet, pins: Pins, choices: Choices) -> Observation[Any]:
    """Return a cloud that has all that the file names, and the last export's zones and ports."""
    bridge, nodes = PROVIDERS[fleet.cloud].terraform, fleet.nodes(pins.zones)
    listing = MutableListing(fleet.name)
    bridge.offline_listing(fleet, nodes, choices, listing)
    bare = View(fleet=fleet, nodes=nodes, listing=listing, catalog=None)
    catalog = bridge.offline_catalog(references(fleet, nodes), bare, choices)
    ports = {
        Address(node, "listener", key): port
        for key, ports in pins.ports.items()
        for node, port in ports.items()
    }
    findings = Findings(Target(fleet.cloud, "", "", ""), reserved_ports=ports)
    seen = Observation(
        fleet=fleet, nodes=nodes, listing=listing, catalog=catalog, findings=findings
    )
    live = {found.address: found for found in parse_all(bridge.driver.kinds, seen)}
    return replace(seen, live=live)


def _write(job: Export[Any], folder: Path, pins: Pins, force: bool, online: bool) -> Exported:
    bridge = PROVIDERS[job.view.fleet.cloud].terraform
    items = [
        item
        for address, resource in job.desired.items()
        for item in bridge.mappings[address.kind].items(job, resource)
    ]
    configuration = Configuration(bridge, job, items, pins, online)
    files = configuration.files()
    pins.zones = {key: node.zone for key, node in job.view.nodes.items() if node.zone}
    pins.ports, redact = _ports(job.desired.values()), job.view.fleet.redact
    # A pin that holds a secret, as a name may, has it from the file, and the file still does.
    texts = {key: json.dumps([key, pin], ensure_ascii=False) for key, pin in job.pins.items()}
    pins.chosen = {key: tuple(job.pins[key]) for key, t in texts.items() if redact(t) == t}
    folders.write(folder, files, pins, force)
    variables = sorted(configuration.expressions.variables)
    notes = [
        *configuration.user_datas.notes,
        *configuration.expressions.notes(),
        *_left_behind(job.view.nodes.values()),
    ]
    return Exported(list(files), len(items), len(pins.imports), variables, notes)


def _left_behind(nodes: Collection[Node]) -> Iterator[str]:
    used = {
        "rollout": any(node.rollout.model_fields_set for node in nodes),
        "files": any(node.settings.files for node in nodes),
        "protect": any(node.settings.protect for node in nodes),
        "ignore_changes": any(node.settings.ignore_changes for node in nodes),
    }
    if names := [name for name, is_used in used.items() if is_used]:
        yield f"The export has nothing for {', '.join(names)}. Read Terraform's plan with care."


def _ports(resources: Iterable[Resource]) -> dict[str, dict[str, int]]:
    ports: dict[str, dict[str, int]] = {}
    for each in resources:
        if each.address.kind == "listener" and each.address.node:
            ports.setdefault(each.address.key, {})[each.address.node] = vars(each)["port"]
    return ports
