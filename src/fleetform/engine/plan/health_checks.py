"""A changed health check can empty its pool. Fields with the setting `health` make up a check."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.model.effects import NONE
from fleetform.model.plan import Action, Change
from fleetform.model.resource import Observed, Resource, State, rules
from fleetform.spec.settings.balancer import Health

_SETTING = "health"


def with_new_checks(changes: Iterable[Change], seen: Observation[Any]) -> Iterator[Change]:
    """Flag each change that gives the members of a pool another check to pass."""
    services = {found.resource.service() for found in seen.live.values() if found.resource.serves}
    for change in changes:
        is_new = change.desired and change.desired.service() in services and _edits_check(change)
        yield replace(change, is_new_check=True) if is_new else change


def _edits_check(change: Change) -> bool:
    assert change.desired
    if change.action is not Action.UPDATE and change.desired.removal is not NONE:
        return False  # A new pool or member is not serving yet.
    own = rules(type(change.desired)).values()
    edited = (diff.rule for diff in change.diffs) if change.found else own
    return any(rule.setting.partition(".")[0] == _SETTING for rule in edited)


def members(seen: Observation[Any], service: str) -> list[Observed[Resource]]:
    serving = (each for each in seen.live.values() if each.resource.serves)
    return [f for f in serving if f.resource.service() == service and f.state is not State.GOING]


def in_force(seen: Observation[Any], service: str) -> Health | None:
    """Return a service's check as the cloud has it."""
    values = {
        rule.setting: found.mark.notes.get(name) if rule.remembered else vars(found.resource)[name]
        for found in seen.live.values()
        for name, rule in rules(type(found.resource)).items()
        if rule.setting.startswith(f"{_SETTING}.") and found.resource.service() == service
    }
    if "health.http" not in values:
        return None
    return check_of(values["health.http"], int(values.get("health.port") or 0))


def check_of(path: str | None, port: int) -> Health:
    """The cloud has accepted these values, so the file's rules need not."""
    return Health.model_construct(http=path or None, tcp=not path, port=port or None)


def with_checks(seen: Observation[Any], checks: dict[str, Health | None]) -> Observation[Any]:
    """Return the observation for a file whose services, by BALANCER/ENTRY, have these checks."""
    balancers = dict(seen.fleet.load_balancers)
    for service, health in checks.items():
        name, _, label = service.partition("/")
        services = dict(balancers[name].services)
        services[label] = services[label].model_copy(update={"health": health})
        balancers[name] = balancers[name].model_copy(update={"services": services})
    return replace(seen, fleet=replace(seen.fleet, load_balancers=balancers))
