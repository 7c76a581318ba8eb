"""Likely slips are refused, with plain values."""

from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.engine.owner import UNCOPIED
from fleetform.engine.plan import consent, look_alikes, retention, safety
from fleetform.model.address import Address, Lookup
from fleetform.model.plan import Intent
from fleetform.model.resource import Observed, PublicAddress, State
from tests.engine.values import OWNER, actions, altered, fleet_of, group, observed, plan

DATA = {"volumes": {"data": {"size": 5}}}
KEYS = {"ssh_keys": {"amy": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw"}}


def check(made):
    safety.check(made, lambda change: ())


def check_consent(made):
    consent.refuse_losses(consent.losses(made))


def with_address(have, node):
    address = PublicAddress(address=Address(node, "floating_ip"))
    found = Observed(resource=address, id=f"ip-{node}", mark=OWNER.mark(address))
    return have | {str(address.address): found}


def test_detaching_a_data_volume_needs_consent():
    with pytest.raises(FleetError, match=r"(?s)detaches data.*db-1, db-2, db-3.*--allow-destroy"):
        check_consent(plan(group(), observed(group(**DATA))))


@pytest.mark.parametrize("part", ["volume/data", "floating_ip"])
def test_deleting_retained_data_needs_consent_beside_delete_data(part):
    left = with_address(observed(group(**DATA)), "db-1")[f"db-1/{part}"]
    have = [*observed(group()).values(), replace(left, attached=False)]

    check_consent(plan(group(), have))
    check_consent(plan(group(), have, destroy=True, delete_data=True))
    with pytest.raises(FleetError, match=rf"(?s)cannot be brought back.*db-1/{part}"):
        check_consent(plan(group(), have, delete_data=True))


@pytest.mark.parametrize(
    "edit",
    [{"count": 5}, {"flavor": "large"}, {"volumes": {"data": {"size": 9}, "logs": {"size": 1}}}],
)
def test_ordinary_work_needs_no_flag(edit):
    for have in (), observed(group(**DATA)):
        made = plan(group(**DATA | edit), have)
        check(made)
        check_consent(made)
        look_alikes.check(made)


def test_a_mistyped_volume_or_group_is_refused_and_was_is_offered():
    with pytest.raises(FleetError, match="`was: data` on dta"):
        look_alikes.check(plan(group(volumes={"dta": {"size": 5}}), observed(group(**DATA))))

    old, typo = ({name: {"count": 2}} for name in ("postgres", "postgers"))
    with pytest.raises(FleetError, match=r"`was: postgres` on postgers.*in one apply"):
        look_alikes.check(plan(fleet_of(groups=typo), observed(fleet_of(groups=old))))

    both = fleet_of(groups=old | typo)
    look_alikes.check(plan(both, observed(fleet_of(groups=old))))
    look_alikes.check(plan(fleet_of(groups=typo), observed(both)))


def test_only_protect_false_clears_protection():
    have = observed(group(count=1, protect=True, **DATA))

    silent = plan(group(count=1, **DATA), have)
    assert silent.is_empty
    assert "db-1: still protected" in silent.notes[0]

    grown = plan(group(count=2, volumes={"data": {"size": 5}, "logs": {"size": 1}}), have)
    assert {str(a) for a, each in grown.desired.items() if getattr(each, "protect", False)} == {
        "db-1/server",
        "db-1/volume/data",
        "db-1/volume/logs",
    }

    cleared = plan(group(count=1, protect=False, **DATA), have)
    assert actions(cleared) == {"db-1/server": "update", "db-1/volume/data": "update"}
    assert not any(change.desired.protect for change in cleared.changes)


def test_a_server_that_is_built_again_is_protected_like_its_volumes():
    have = observed(group(count=1, protect=True, **DATA))
    del have["db-1/server"]

    [change] = plan(group(count=1, **DATA), have).changes

    assert change.desired.protect


def adopted(uncopied="user_data", **state):
    have = observed(group(count=1))
    server = have["db-1/server"]
    mark = server.mark.noting(**{UNCOPIED: uncopied})
    return have | {"db-1/server": replace(server, mark=mark, **state)}


@pytest.mark.parametrize(
    ("edit", "intent"),
    [({"image": "two"}, {}), ({"image": "two", **KEYS}, {}), ({}, {"replace": {"db-1"}})],
)
def test_a_node_is_not_rebuilt_without_what_adopt_could_not_copy(edit, intent):
    with pytest.raises(FleetError, match=r"(?s)all of user_data.*verbatim: \[omissions\]"):
        check(plan(group(count=1, **edit), adopted(), **intent))

    for way_on in {"verbatim": ["omissions"]}, {"user_data": "#!/bin/sh\n"}:
        check(made := plan(group(count=1, **edit, **way_on), adopted(), **intent))
        assert actions(made) == {"db-1/server": "replace"}


def test_a_secret_key_of_metadata_must_be_in_the_file_before_a_rebuild():
    have = adopted("metadata")
    have["db-1/server"] = altered(have["db-1/server"], metadata={"role": "db", "token": "x"})

    check(plan(group(count=1, flavor="large"), have))
    with pytest.raises(FleetError, match="all of metadata"):
        check(plan(group(count=1, image="two", metadata={"role": "db"}), have))
    check(plan(group(count=1, image="two", metadata={"role": "db", "token": "x"}), have))


def test_heal_leaves_such_a_node_alone():
    have = adopted(state=State.FAILED, status="ERROR")

    made = plan(group(count=1), have, command="heal", targets=frozenset({"db-1"}))

    assert made.is_empty and "could not copy" in made.spared["db-1"]


@pytest.mark.parametrize("edit", [{}, {"image": "two"}])
@pytest.mark.parametrize("ours_is_deleted", [False, True])
def test_a_swapped_disk_stops_its_node_alone(edit, ours_is_deleted):
    have = observed(group(**DATA))
    have["db-2/server"] = altered(have["db-2/server"], volumes=frozenset({Lookup("copy")}))
    if ours_is_deleted:
        del have["db-2/volume/data"]

    with pytest.raises(FleetError, match=r"(?s)swapped a volume of db-2.*`id: copy`"):
        check(plan(group(**DATA, **edit), have))
    check(plan(group(**DATA, **edit), have, targets=frozenset({"db-1"})))


def test_a_disk_that_others_added_stops_nothing():
    have = observed(group(count=1, **DATA))
    both = have["db-1/server"].resource.volumes | {Lookup("theirs")}
    have["db-1/server"] = altered(have["db-1/server"], volumes=both)

    check(plan(group(count=1, volumes={"data": {"size": 5}, "logs": {"size": 1}}), have))


@pytest.mark.parametrize(
    ("name", "deleted"),
    [
        ("db-1/floating_ip", {"db-1/floating_ip"}),
        ("db-2", {"db-2/volume/data"}),
        ("db", {"db-1/floating_ip", "db-1/volume/data", "db-2/volume/data"}),
    ],
)
def test_delete_data_takes_only_what_it_names(name, deleted):
    volumes = {a: each for a, each in observed(group(count=2, **DATA)).items() if "volume" in a}
    have = with_address(observed(group(count=1)) | volumes, "db-1")

    made = plan(group(count=1), have, delete_data=True, data_names=frozenset({name}))

    assert actions(made) == dict.fromkeys(deleted, "delete")
    retention.check_names(made.seen, made.intent)
    with pytest.raises(FleetError, match=rf"(?s)no data {name}x.*Did you mean {name}\?"):
        retention.check_names(made.seen, Intent(data_names=frozenset({f"{name}x"})))


def test_a_snapshot_names_what_it_could_not_cover():
    bare = {2: {"volumes": {"data": None}}}
    have = observed(fleet := group(count=4, nodes=bare, **DATA))
    have["db-3/volume/data"] = replace(have["db-3/volume/data"], state=State.FAILED, status="error")
    del have["db-4/volume/data"]

    made = plan(fleet, have, command="snapshot", snapshot="one", targets=frozenset(fleet.nodes()))

    assert actions(made) == {"db-1/snapshot/data/one": "create"}
    assert made.notes == (
        "No snapshot of db-2: the file gives it no data volume.",
        "No snapshot of db-3/volume/data: it is in error.",
        "No snapshot of db-4/volume/data: it does not exist.",
    )
