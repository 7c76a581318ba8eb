"""A node's console log, as `logs` prints it."""

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.model.problems import FleetError, Problem, suggest


async def console_log(driver: AnyDriver, node: str) -> str:
    seen = await observe(driver)
    if server := seen.server(node):
        return seen.fleet.redact(await driver.console_log(server))
    if node in seen.nodes:
        raise FleetError(Problem(f"{node} has no server", fix="`fleetform apply` makes it."))
    cause = "It is a group, and a log is one node's." if node in seen.fleet.groups else ""
    raise FleetError(Problem(f"There is no node {node}", cause, suggest(node, seen.nodes)))
