"""The history as JSON data, as `history --json` prints it."""

from dataclasses import asdict
from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.plan.document import FORMAT_VERSION
from fleetform.model.history import moment


async def history(driver: AnyDriver) -> dict[str, Any]:
    seen = await observe(driver)
    return {
        "format_version": FORMAT_VERSION,
        "fleet": seen.fleet.name,
        "target": asdict(seen.target),
        "entries": [entry.document() for entry in reversed(seen.history.entries)],
        "paused": paused(seen, driver.calls.timing.clock.now()),
        "damaged": seen.history.is_damaged,
    }


def paused(seen: Observation[Any], now: float) -> dict[str, str]:
    return {name: moment(until) for name, until in seen.history.paused(now).items()}
