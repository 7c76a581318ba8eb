"""`ignore_changes` tells apart the settings that go into one user data."""

from dataclasses import dataclass, replace

import pytest

from fleetform.clouds.shared import machine_basics
from fleetform.model.address import Address
from fleetform.model.resource import Machine, Observed, replaces
from tests.engine.values import OWNER, fleet_of

ADA, BOB = ({"ops": f"ssh-ed25519 AAAA {name}"} for name in ("ada", "bob"))
BUILT = {"user_data_template": "#!/bin/sh\necho {{ node }}", "ssh_keys": ADA}


@dataclass(frozen=True, kw_only=True)
class Server(Machine):
    user_data: str | None = replaces(None, remembered="digest", secret=True, setting="user_data")


def server(**settings):
    node = fleet_of(nodes={"db": BUILT | settings}).nodes()["db"]
    address = Address("db", "server")
    return Server(
        address=address, flavor="small", user_data=node.user_data_identity, **machine_basics(node)
    )


@pytest.mark.parametrize("edit", [{"user_data_template": "#!/bin/sh"}, {"ssh_keys": BOB}])
@pytest.mark.parametrize("ignored", ["user_data", "user_data_template", "ssh_keys"])
def test_a_name_holds_back_its_own_part_and_all_parts_of_an_older_server(edit, ignored):
    mark = OWNER.mark(server())
    found = Observed(resource=replace(server(), user_data=None), id="1", mark=mark)
    notes = {name: note for name, note in mark.notes.items() if name != "user_data_parts"}
    older = replace(found, mark=replace(mark, notes=notes))
    desired = server(**edit, ignore_changes=[ignored])

    assert bool(OWNER.differences(desired, found)) == (ignored not in edit)
    assert OWNER.differences(desired, older) == []
    assert OWNER.mark(desired, older) == OWNER.mark(server(), older) == older.mark


@pytest.mark.parametrize("ignored", ["volumes", "ssh_keys"])
def test_a_dropped_mount_is_held_back_by_volumes_alone(ignored):
    mounting = server(volumes={"data": {"size": 1, "mount": "/srv"}})
    found = Observed(resource=replace(mounting, user_data=None), id="1", mark=OWNER.mark(mounting))

    assert bool(OWNER.differences(server(ignore_changes=[ignored]), found)) == (
        ignored != "volumes"
    )


def test_the_plan_says_when_the_other_spelling_is_ignored():
    [note] = fleet_of(nodes={"db": BUILT | {"ignore_changes": ["user_data"]}}).notes

    assert "Name user_data_template" in note
