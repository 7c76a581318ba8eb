"""`adopt`: mark what a Terraform state holds as this fleet's, and change nothing else."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetform.api import Connection
from fleetform.clouds import PROVIDERS
from fleetform.clouds.networks import stand_in
from fleetform.clouds.terraform import (
    Bridge,
    Candidate,
    DiscoveredServer,
    StateEntry,
    TerraformState,
)
from fleetform.engine import planning
from fleetform.engine.apply.marking import Marks, write_marks
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.owner import UNCOPIED, Owner
from fleetform.engine.plan.plan import Plan
from fleetform.loading import load_edited
from fleetform.model.address import Address, Lookup
from fleetform.model.events import EventHandler
from fleetform.model.marks import Mark
from fleetform.model.plan import Intent
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource, rules
from fleetform.spec import writer
from fleetform.spec.fleet import Fleet
from fleetform.terraform import draft
from fleetform.terraform.matching import match_parts, match_servers
from fleetform.terraform.state import address_of

Connect = Callable[[Fleet], AbstractContextManager[Connection]]

_SERVERS = {provider.server_type: name for name, provider in PROVIDERS.items()}


@dataclass(frozen=True)
class Adoption:
    """What would be marked, and what would follow."""

    marks: Marks  # Those that are not written yet.
    taken: Mapping[StateEntry, bool]  # For each resource of the state.
    plan: Plan  # As it would be once the marks are written.
    notes: Sequence[str]


def cloud_of(state: TerraformState, chosen: str | None) -> str:
    clouds = sorted({_SERVERS[entry.type] for entry in state.entries if entry.type in _SERVERS})
    if chosen in clouds or (len(clouds) == 1 and not chosen):
        return chosen or clouds[0]
    if chosen or not clouds:
        types = [type_ for type_, cloud in _SERVERS.items() if chosen in (None, cloud)]
        fix = "Check the workspace. After `removed` blocks are applied, there is nothing to adopt."
        raise FleetError(
            Problem("The state has no servers", f"It has no {' or '.join(types)}.", fix)
        )
    cause = f"It has servers on {' and '.join(clouds)}, and a fleet is on one cloud."
    raise FleetError(Problem("The state spans clouds", cause, "Choose one with --cloud."))


def new_file(state: TerraformState, path: Path, given: Mapping[str, Any], connect: Connect) -> str:
    """Return the text of a fleet file for the state's servers, as the cloud shows them."""
    name, bridge = given["fleet"], PROVIDERS[given["cloud"]].terraform
    entries = list(state.of(bridge.mappings["server"].type).values())
    head = {
        "fleet": name,
        "id": secrets.token_hex(6),
        "cloud": given["cloud"],
        **bridge.head(entries),
    }
    head |= {key: value for key, value in given.items() if value}
    empty = load_edited([path], {}, {path: writer.write(head, [])})

    async def work(driver: AnyDriver) -> str:
        seen = await observe(driver, any_id=True)
        discovery = await bridge.discover(driver.client, seen, state)
        _require(discovery.servers)
        machines = draft.machines(discovery.servers, state)
        nodes = {
            machines[server.own.id].key: replace(server, group=machines[server.own.id].group)
            for server in discovery.servers
        }
        balancers = await bridge.load_balancers(driver.client, seen, state, nodes)
        # If the file of an earlier run was lost, its marks still know the fleet's id.
        marks = (server.own.mark for server in discovery.servers)
        head["id"] = next((m.id or None for m in marks if m and m.fleet == name), head["id"])
        comments = [*draft.omissions(discovery.servers, machines)]
        quiet = [replace(machine, comments=()) for machine in machines.values()]
        return writer.write(head, quiet, balancers.settings, {(): comments})

    with connect(empty) as connection:
        return connection.perform(work)


def prepare(connection: Connection, state: TerraformState) -> Adoption:
    """Work out the marks. Writes nothing."""
    return connection.perform(_prepare, state)


def carry_out(
    connection: Connection,
    state: TerraformState,
    approved: Adoption,
    timeout: float,
    on_event: EventHandler,
) -> None:
    async def work(driver: AnyDriver) -> None:
        async def prepare_again() -> tuple[Observation[Any], Marks]:
            current = await _prepare(driver, state)
            agreed = {found.id: mark for found, mark in approved.marks}
            if any(agreed.get(found.id) != mark for found, mark in current.marks):
                cause = "What is to be marked is no longer what was shown."
                raise FleetError(Problem("The cloud has changed", cause, "Run adopt again."))
            return current.plan.seen, current.marks

        await write_marks(driver, prepare_again, timeout, on_event)

    connection.perform(work)


async def _prepare(driver: AnyDriver, state: TerraformState) -> Adoption:
    """Discover the resources to adopt.

    The cloud is observed again as if the servers were marked, and then their parts, because what
    the file wants of a node depends on what that node has.
    """
    first = await observe(driver)
    fleet, owner, bridge = first.fleet, first.owner, PROVIDERS[first.fleet.cloud].terraform
    discovery = await bridge.discover(driver.client, first, state)
    _require(discovery.servers)
    machines = draft.machines(discovery.servers, state)
    servers = match_servers(fleet, discovery.servers, {i: m.key for i, m in machines.items()})
    if not servers:
        names = ", ".join(sorted(machine.key for machine in machines.values())[:5])
        cause = f"None has the name of one of its servers, or is called as they would be: {names}."
        fix = "Set each node's name, or give -f a new path to have a file written."
        at = fleet.locate("fleet")
        raise FleetError(Problem("No node of the file is in the state", cause, fix, at))
    members = fleet.members
    servers = {key: replace(server, group=members[key].group) for key, server in servers.items()}
    balancers = await bridge.load_balancers(driver.client, first, state, servers)

    async def wanted() -> dict[Address, Resource]:
        _check_free(owner, claims)
        assumed = {part.id: part.mark or owner.bare_mark(a) for a, part in claims.items()}
        return {each.address: each for each in driver.build(await observe(driver, assumed))}

    held = {address: found.id for address, found in first.live.items()}
    claims = {Address(key, "server"): server.own for key, server in servers.items()}
    networks = await bridge.networks(driver.client, first, state)
    claims |= networks
    desired = await wanted()
    parts = (
        (key, _on_own(networks, part)) for key, server in servers.items() for part in server.parts
    )
    claims |= match_parts(desired.values(), parts)
    claims |= {address: part for address, part in balancers.parts if address in desired}
    for address in desired.keys() - claims.keys():
        if (part := bridge.namesake(first, desired[address])) and (
            part.state_id or part.id
        ) in state.of(bridge.mappings[address.kind].type):
            claims[address] = part
    _check_twins(held, claims)
    desired = await wanted()
    marks = {
        part.id: _mark(owner, desired[address], part)
        for address, part in claims.items()
        if address in desired
    }
    for key, server in servers.items():
        uncopied = [*machines[server.own.id].comments, *server.unspoken]
        lacking = sorted(
            {name.partition(".")[0] for name in uncopied if not first.nodes[key].has(name)}
        )
        if lacking and server.own.mark is None:
            marks[server.own.id] = marks[server.own.id].noting(**{UNCOPIED: " ".join(lacking)})
    plan = await planning.plan(driver, Intent(), await observe(driver, marks))
    borne = {part.id: part.mark for part in claims.values()}
    pending = [(f, marks[f.id]) for f in plan.live.values() if marks.get(f.id) != borne.get(f.id)]
    seen = {server.entry for server in discovery.servers}
    gone = (e for e in state.of(bridge.mappings["server"].type).values() if e not in seen)
    notes = [f"{address_of(entry)} is not in this project and region." for entry in gone]
    notes += [
        *discovery.notes,
        *balancers.notes,
        *draft.omissions(servers.values(), machines, plan.seen.nodes),
    ]
    return Adoption(pending, _taken(bridge, state, claims, marks), plan, notes)


def _on_own(networks: Mapping[Address, Candidate], part: Candidate) -> Candidate:
    """Have a NIC ask for a network that is being adopted as the file will then know it."""
    own = {Lookup(each.id): stand_in(address) for address, each in networks.items()}
    needs = {k: own.get(v, v) if isinstance(v, Lookup) else v for k, v in part.needs.items()}
    return replace(part, needs=needs)


def _mark(owner: Owner, desired: Resource, part: Candidate) -> Mark:
    """A full mark makes what the cloud cannot show count as matching.

    One that is there already only gains the secrets that the user has added to the file since,
    so that a second `adopt` hides no other change from the plan.
    """
    full = owner.mark(desired)
    if part.mark is None:
        return full
    kind: Any = type(desired)
    hidden = (name for name, rule in rules(kind).items() if rule.secret)
    added = {name: full.notes[name] for name in hidden if name in full.notes}
    return replace(part.mark, notes={**added, **part.mark.notes})


def _taken(
    bridge: Bridge[Any, Any],
    state: TerraformState,
    claims: Mapping[Address, Candidate],
    marks: Mapping[str, Mark],
) -> dict[StateEntry, bool]:
    adopted = {
        (bridge.mappings[address.kind].type, part.state_id or part.id)
        for address, part in claims.items()
        if part.id in marks
    }
    # Google's provider may name a part by the last word of its id.
    ids = {word for _, id_ in adopted for word in (id_, id_.rpartition("/")[2])}
    return {
        entry: (entry.type, entry.id) in adopted
        or any(
            str(entry.values.get(name)) in ids for name in bridge.attachments.get(entry.type, ())
        )
        for entry in state.entries
    }


def _require(servers: list[DiscoveredServer]) -> None:
    if not servers:
        cause = "The credentials may lead to another project or region, or the state may be old."
        fix = "Use the credentials that Terraform uses, and a fresh state."
        raise FleetError(Problem("None of the state's servers is in the cloud", cause, fix))


def _check_free(owner: Owner, claims: Mapping[Address, Candidate]) -> None:
    for address, part in claims.items():
        mark = part.mark
        if mark and (mark.fleet, mark.id, mark.address) != (
            owner.fleet,
            owner.id,
            address,
        ):
            cause = f"{part.id} is {mark.address} of fleet {mark.fleet}."
            fix = "Run `fleetform release` with that fleet's file first. Nothing was changed."
            raise FleetError(Problem(f"Cannot adopt {address}", cause, fix))


def _check_twins(held: Mapping[Address, str], claims: Mapping[Address, Candidate]) -> None:
    """Of two resources with one mark, the next `apply` would delete one."""
    for address, part in claims.items():
        if held.get(address, part.id) != part.id:
            cause = f"It is {held[address]}, and the state would make it {part.id}."
            fix = "Give the state's server a node of its own in the file. Nothing was changed."
            raise FleetError(Problem(f"The fleet has {address} already", cause, fix))
