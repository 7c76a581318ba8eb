"""`adopt --from-cloud` for servers without marks: they are read as if a state held them."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

from fleetform.clouds import PROVIDERS
from fleetform.clouds.terraform import StateEntry, TerraformState
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.model.marks import Mark
from fleetform.model.problems import FleetError, Problem, some_of


async def matching(driver: AnyDriver, pattern: str) -> TerraformState:
    """Return the servers whose names match, other fleets' aside, with all that is attached."""
    seen, bridge = await observe(driver, any_id=True), PROVIDERS[driver.fleet.cloud].terraform
    free: list[str] = []

    def chosen(name: str, mark: Mark | None) -> bool:
        if mark is None:
            free.append(name)
        # An earlier run may have marked some of them before it was stopped.
        return fnmatchcase(name, pattern) and (mark is None or mark.fleet == seen.fleet.name)

    entries, type_ = (
        await bridge.as_state(driver.client, seen, chosen),
        bridge.mappings["server"].type,
    )
    if not any(entry.type == type_ for entry in entries):
        cause = (
            f"Those without a mark are {some_of(sorted(free), 8)}." if free else "All have marks."
        )
        fix = "Give a name, or a pattern in quotes such as 'web-*'."
        raise FleetError(Problem(f"No unmarked server matches {pattern}", cause, fix))
    named = (_grouped(each, seen.fleet.name) if each.type == type_ else each for each in entries)
    return TerraformState(tuple(named), frozenset())


def _grouped(server: StateEntry, fleet: str) -> StateEntry:
    """Servers called web-1 and web-2 form a group, as if `count` had made them."""
    name = server.name.removeprefix(f"{fleet}-")
    if numbered := re.fullmatch(r"(.*[^-_0-9])[-_]?([0-9]{1,9})", name):
        return replace(server, name=numbered[1], index=int(numbered[2]))
    return replace(server, name=name)
