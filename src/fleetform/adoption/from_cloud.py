"""Selects servers with no state, by their names."""

import re
from fnmatch import fnmatchcase

from fleetform.clouds import PROVIDERS
from fleetform.clouds.discovery import Selected, Selection
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.model.problems import FleetError, Problem, some_of


async def matching(driver: AnyDriver, pattern: str) -> Selection:
    """Select the servers whose names match, other fleets' aside."""
    seen, fleet = await observe(driver, any_id=True), driver.fleet
    servers = await PROVIDERS[fleet.cloud].finder.all_servers(driver.client, seen)
    chosen = {
        server.id: _selected(server.key.removeprefix(f"{fleet.name}-"))
        for server in servers
        # An earlier run may have marked some of them before it was stopped.
        if fnmatchcase(server.key, pattern) and (not server.mark or server.mark.fleet == fleet.name)
    }
    if not chosen:
        free = some_of(sorted(server.key for server in servers if not server.mark), 8)
        cause = f"Those without a mark are {free}." if free else "All have marks."
        fix = "Give a name, or a pattern in quotes such as 'web-*'."
        raise FleetError(Problem(f"No unmarked server matches {pattern}", cause, fix))
    return Selection({"server": chosen})


def _selected(name: str) -> Selected:
    """Servers called web-1 and web-2 form a group."""
    if numbered := re.fullmatch(r"(.*[^-_0-9])[-_]?([0-9]{1,9})", name):
        return Selected(numbered[1], (int(numbered[2]),), numbered[1], name)
    return Selected(name, (), name, name)
