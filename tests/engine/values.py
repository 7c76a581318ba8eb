"""A small imaginary cloud made of plain values, for testing the planner with no client."""

from dataclasses import dataclass, replace

import fleetform
from fleetform.engine.listing import Listing
from fleetform.engine.observation import Findings, Observation
from fleetform.engine.owner import Owner
from fleetform.engine.plan.ownership import sort_out
from fleetform.engine.plan.planner import make_plan
from fleetform.model.address import Address
from fleetform.model.effects import INTERRUPTS, NONE, if_dropped, stops_server
from fleetform.model.plan import Intent, Record, Target
from fleetform.model.resource import Disk, Machine, Observed, Resource, replaces, updates

OWNER = Owner("demo")
DEFAULTS = {"flavor": "small", "image": "one", "nics": [{"network": "net"}]}


@dataclass(frozen=True, kw_only=True)
class Nic(Resource):
    setting, removal = "nics", INTERRUPTS
    network: str = replaces("net", setting="nics")


@dataclass(frozen=True, kw_only=True)
class Volume(Disk):
    setting = "volumes"
    size: int = updates(10, effect=NONE, setting="volumes")


@dataclass(frozen=True, kw_only=True)
class Server(Machine):
    flavor: str = updates("small", effect=stops_server, setting="flavor")
    image: str = replaces("one", setting="image")
    power_state: str = updates("active", effect=stops_server, setting="power_state")
    nic: Address = replaces(setting="nics")
    volumes: frozenset = updates(frozenset(), effect=if_dropped, shared=True, setting="volumes")
    metadata: dict = updates({}, effect=NONE, shared=True, setting="metadata")


@dataclass(frozen=True, kw_only=True)
class Member(Resource):
    serves, removal = True, INTERRUPTS
    nic: Address = replaces()


def fleet_of(**sections):
    file = {"fleet": "demo", "cloud": "openstack", "defaults": DEFAULTS}
    return fleetform.load(file | sections)


def group(**settings):
    return fleet_of(groups={"db": {"count": 3, **settings}})


def build(fleet):
    pooled = {
        key
        for b in fleet.load_balancers.values()
        for s in b.services.values()
        for key in fleet.targets(s.targets)
    }
    for key, node in fleet.nodes().items():
        given, nic = node.settings, Address(key, "nic")
        ignored = frozenset(given.ignore_changes)
        volumes = {Address(key, "volume", name): each.size for name, each in given.volumes.items()}
        yield Server(
            address=Address(key, "server"),
            name=node.name,
            group=node.group or "",
            flavor=given.flavor,
            image=given.image,
            nic=nic,
            volumes=frozenset(volumes),
            metadata=given.metadata,
            protect=given.protect,
            power_state=given.power_state,
            running=given.power_state == "active",
            ignored=ignored,
        )
        yield Nic(address=nic, network=given.nics[0].network, ignored=ignored)
        for address, size in volumes.items():
            yield Volume(address=address, size=size, keep=True, protect=given.protect)
        if key in pooled:
            yield Member(address=Address(key, "member"), nic=nic)


def observed(fleet):
    """Return what the cloud has once the fleet has been applied, by address."""
    return {
        str(each.address): Observed(
            resource=each, attached=True, id=f"id-{each.address}", mark=OWNER.mark(each)
        )
        for each in build(fleet)
    }


def plan(fleet, have=(), rolling=(), sick=(), **intent):
    have = list(have.values() if isinstance(have, dict) else have)
    seen = Observation(
        fleet=fleet,
        nodes=fleet.nodes(),
        listing=Listing("demo"),
        catalog=None,
        live=sort_out(have)[0],
        observed=have,
        records=[Record(node, OWNER.bare_mark(Address(node, "roll"))) for node in rolling],
        findings=Findings(Target("toy", "", "", "")),
    )
    asked = Intent(**intent)
    return make_plan(seen, () if asked.destroy else build(fleet), asked, sick=sick)


def altered(found, **fields):
    return replace(found, resource=replace(found.resource, **fields))


def actions(made):
    return {str(change.address): str(change.action) for change in made.changes}


def batches(made):
    return [list(batch) for roll in made.rolls for batch in roll.batches]


def steps(phase):
    return [f"{step.verb} {step.address}" for step in phase]


def waits(made, later, earlier):
    """Whether one step, such as "delete db-2/server", cannot start before another has ended."""
    steps = {f"{step.verb} {step.address}": step for step in made.steps}
    seen, queue = set(), [steps[later]]
    while queue:
        step = queue.pop()
        fresh = {*step.needs, *step.follows} - seen
        seen |= fresh
        queue += fresh
    return steps[earlier] in seen
