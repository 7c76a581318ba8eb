"""Power states and resizing."""

from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.attachments import SHELVED
from fleetform.clouds.openstack.kinds.base import OpenStackKind
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.engine.calls import CloudError
from fleetform.model.address import Lookup
from fleetform.model.resource import Observed, State

_WAKE = {"shutoff": "os-start", "paused": "unpause", "suspended": "resume", SHELVED: "unshelve"}
_REST = {"shutoff": "os-stop", "paused": "pause", "suspended": "suspend", SHELVED: "shelve"}


async def send(servers: OpenStackKind[Server], found: Observed[Server], action: Json) -> None:
    await servers.service.post(f"/servers/{found.id}/action", action)


async def act(
    servers: OpenStackKind[Server], found: Observed[Server], action: Json
) -> Observed[Server]:
    await send(servers, found, action)
    return await servers.settled(found.id)


async def set_power(
    servers: OpenStackKind[Server], found: Observed[Server], wanted: str
) -> Observed[Server]:
    """A server passes through active between two resting states, but can be shelved from any."""
    for _ in range(4):
        state = found.resource.power_state
        if state == wanted or found.state is State.FAILED:
            break
        if state == "active" or (wanted == SHELVED and state in _REST):
            action = _REST.get(wanted, "")
        else:
            action = _WAKE.get(state, "")
        if not action:
            raise CloudError(
                f"the server is in {found.status}; end that yourself, then apply again"
            )
        found = await act(servers, found, {action: None})
    return found


async def resize(
    servers: OpenStackKind[Server], found: Observed[Server], flavor: Lookup, *, confirm: bool
) -> Observed[Server]:
    found = await act(servers, found, {"resize": {"flavorRef": flavor.id}})
    found = await finish_resize(servers, found, confirm=confirm)
    if not flavor.matches(found.resource.flavor):
        raise CloudError(
            f"Nova accepted the resize to {flavor} but kept {found.resource.flavor}"
            f"{f' ({found.fault})' if found.fault else ''}; "
            "usually no host has room, the server group's policy rules them out, "
            "or a local root disk would have to shrink"
        )
    return found


async def finish_resize(
    servers: OpenStackKind[Server], found: Observed[Server], *, confirm: bool
) -> Observed[Server]:
    if found.status != "VERIFY_RESIZE":
        return found
    if confirm:
        try:
            await send(servers, found, {"confirmResize": None})
        except CloudError as error:
            if error.code not in (400, 409):  # The cloud, or a run that died, has confirmed it.
                raise
    return await servers.wait(
        found.id,
        lambda now: now.status != "VERIFY_RESIZE" and now.state is State.READY,
        "finish its resize",
    )
