"""The fleets in a project, read from their marks alone, as `list --json` prints them."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.engine.plan.document import FORMAT_VERSION
from fleetform.model.address import natural
from fleetform.model.marks import Mark


async def fleets(driver: AnyDriver) -> dict[str, Any]:
    """The driver's fleet must be called ANY_FLEET."""
    seen = await observe(driver)
    marks: dict[tuple[str, str], list[Mark]] = defaultdict(list)
    for kind in driver.kinds:
        for doc in seen.listing.docs(kind.name).values():
            if (mark := kind.mark_of(doc)) and mark.address.kind == kind.name:
                marks[mark.fleet, mark.id].append(mark)
    return {
        "format_version": FORMAT_VERSION,
        "target": asdict(seen.target),
        "fleets": [
            {
                "fleet": name,
                "id": id_ or None,
                "nodes": sorted(
                    {m.address.node for m in own if m.address.kind == "server"}, key=natural
                ),
                "resources": dict(sorted(Counter(mark.address.kind for mark in own).items())),
            }
            for (name, id_), own in sorted(marks.items())
        ],
    }
