"""Power states and resizing."""

from typing import TYPE_CHECKING

from fleetform.clouds.openstack.server.resource import Server
from fleetform.engine.calls import CloudError
from fleetform.model.address import Lookup
from fleetform.model.resource import Found, State

if TYPE_CHECKING:
    from fleetform.clouds.openstack.server.kind import Servers

SHELVED = ("shelved", "shelved_offloaded")
_WAKE = {"shutoff": "os-start", "paused": "unpause", "suspended": "resume"}
_WAKE |= dict.fromkeys(SHELVED, "unshelve")
_REST = {"shutoff": "os-stop", "paused": "pause", "suspended": "suspend"}
_REST |= dict.fromkeys(SHELVED, "shelve")


async def set_power(servers: "Servers", found: Found[Server], wanted: str) -> Found[Server]:
    """Every way between two states leads through active, but for that to the shelf."""
    for _ in range(4):
        state = found.resource.power_state
        if state == wanted or found.state is State.FAILED:
            break
        if (state, wanted) == SHELVED:
            action = "shelveOffload"
        elif state == "active" or (wanted in SHELVED and state in _REST):
            action = _REST.get(wanted, "")
        else:
            action = _WAKE.get(state, "")
        if not action:
            raise CloudError(
                f"the server is in {found.status}; end that yourself, then apply again"
            )
        found = await servers.act(found, {action: None})
    return found


async def resize(
    servers: "Servers", found: Found[Server], flavor: Lookup, *, confirm: bool
) -> Found[Server]:
    found = await servers.act(found, {"resize": {"flavorRef": flavor.id}})
    found = await finish_resize(servers, found, confirm=confirm)
    if not flavor.matches(found.resource.flavor):
        raise CloudError(
            f"Nova accepted the resize to {flavor} but kept {found.resource.flavor}"
            f"{f' ({found.fault})' if found.fault else ''}; "
            "usually no host has room, or the server group's policy rules them out"
        )
    return found


async def finish_resize(
    servers: "Servers", found: Found[Server], *, confirm: bool
) -> Found[Server]:
    if found.status != "VERIFY_RESIZE":
        return found
    if confirm:
        try:
            await servers.send(found, {"confirmResize": None})
        except CloudError as error:
            if error.code not in (400, 409):  # The cloud, or a run that died, has confirmed it.
                raise
    return await servers.wait(
        found.id,
        lambda now: now.status != "VERIFY_RESIZE" and now.state is State.READY,
        "finish its resize",
    )
