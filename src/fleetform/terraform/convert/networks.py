"""NICs from parallel lists, and public addresses from switches."""

import re
from collections import Counter
from typing import Any

from fleetform.model.problems import Location
from fleetform.spec.settings.base import switch
from fleetform.terraform.convert.notes import Notes
from fleetform.terraform.convert.placing import UNKNOWN, Flat

COLUMNS = ("@nic.network", "@nic.subnet", "@nic.ip", "@nic.mac")


def per_node_columns(flat: Flat, count: int, at: Location, notes: Notes) -> dict[str, list[Any]]:
    """Take out the lists that, in a group with one NIC, have an entry for each node."""
    lists = {key: flat[key] for key in COLUMNS if isinstance(flat.get(key), list)}
    if count < 2 or len(lists.pop("@nic.network", ())) > 1 or flat.get("nics"):
        return {}
    dealt = {key: entries for key, entries in lists.items() if len(entries) == count}
    if 1 < len(subnets := lists.get("@nic.subnet", ())) <= count:
        dealt["@nic.subnet"] = subnets
        cause = "A group has several, and they are dealt out to its nodes in turn."
        notes.add("Each node is on one subnet", cause, "Check that this is what was meant.", at)
    for key in dealt:
        del flat[key]
    return dealt


def gather_nics(flat: Flat, at: Location, notes: Notes) -> None:
    """Turn the columns into NICs: the first entry of each list makes the first NIC."""
    columns = {key.removeprefix("@nic."): flat.pop(key) for key in COLUMNS if key in flat}
    given = flat.get("nics")
    nics = [dict(nic) for nic in given] if isinstance(given, list) else []
    lengths = {name: len(value) for name, value in columns.items() if isinstance(value, list)}
    if len(set(lengths.values())) > 1:
        cause = ", ".join(f"{length} for {name}" for name, length in lengths.items())
        fix = "They are paired from the start. Check each NIC."
        notes.add("The lists of NICs differ in length", f"Entries: {cause}.", fix, at)
    nics += [{} for _ in range(max(lengths.values(), default=bool(columns)) - len(nics))]
    for name, value in columns.items():
        if not isinstance(value, list):
            value = [value] * (len(nics) if name in ("network", "subnet") else 1)
        for nic, entry in zip(nics, value, strict=False):
            if entry not in ("", None) and nic.setdefault(name, entry) != entry:
                notes.unplaced(f"the server's {name}", "Its NIC has one of its own.", at)
    seen: Counter[str] = Counter()
    for nic in nics:
        if isinstance(key := nic.get("network", nic.get("subnet")), str | int):
            seen[str(key)] += 1
            if seen[str(key)] > 1:
                nic.setdefault("key", f"{key}-{seen[str(key)]}")
    if nics:
        flat["nics"] = nics


def gather_public_address(
    flat: Flat, cloud: str, own_pool: bool, at: Location, notes: Notes
) -> None:
    """Each of these keys may hold a switch, a network or an address."""
    pool = flat.pop("@pool", None)
    given = {key: flat.pop(key) for key in ("@ephemeral", "@public") if key in flat}
    switches = {key: switch({0: "no", 1: "yes"}.get(value, value)) for key, value in given.items()}
    named = [value for key, value in given.items() if switches[key] is None]
    address: Flat = {}
    for value in (pool, *named) if named or own_pool or any(switches.values()) else ():
        key = "address" if re.fullmatch(r"[0-9.]+", str(value)) else "network"
        if value is not None and address.setdefault(key, value) != value:
            notes.unplaced(f"a second public {key}", "A node has one floating IP.", at)
    if UNKNOWN in named or (given and not named and not any(switches.values())):
        return
    if address:
        flat["floating_ip"] = address
    elif given:
        flat["floating_ip"] = switches.get("@public") or cloud == "openstack" or "ephemeral"
    elif pool:
        cause = "It stands outside the servers, and may be meant for a router."
        fix = "Add floating_ip: NETWORK to each node that should have a public address."
        notes.add("The external network is not used for every node", cause, fix, at)
