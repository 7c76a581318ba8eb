"""It never touches what it does not own, and never destroys by surprise."""

import json

import pytest

from fleetform import FleetError

pytestmark = pytest.mark.direct


def refused(site, pattern, **options):
    """See that an apply is refused, and leaves the cloud as it was."""
    before = site.servers(), site.resource_counts()
    with pytest.raises(FleetError, match=f"(?s){pattern}"):
        site.try_apply(**options)
    assert (site.servers(), site.resource_counts()) == before


def test_deleting_or_replacing_a_server_needs_consent(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    site.converge(allow_destroy=False)

    site.group("app", count=1)
    refused(site, "app-2.*--allow-destroy", allow_destroy=False)
    site.group("app", count=2, image=site.backend.images[1])
    refused(site, "app-1, app-2.*--allow-destroy", allow_destroy=False)
    assert {c["loses"] for c in site.document()["changes"]} - {None} == {"its root disk"}

    site.apply(destroy=True, allow_destroy=False)
    assert not site.resource_counts()


def test_protection_lives_in_the_cloud_until_an_apply_of_its_own_clears_it(sandbox_site):
    site = sandbox_site
    site.group("db", count=1, protect=True)
    site.converge()

    refused(site, "db-1/server is protected", destroy=True)
    refused(site, "db-1/server is protected", replace=["db-1"])
    site.group("db", protect=False, generation=1)
    refused(site, "db-1/server is protected")
    site.group("db", count=0)
    refused(site, "db-1/server is protected")

    site.group("db", count=1, generation=0)
    site.converge()
    site.destroy()
    assert not site.resource_counts()


def test_moving_a_node_away_from_its_data_needs_delete_data(sandbox_site):
    site, zones = sandbox_site, sandbox_site.backend.zones
    site.group("db", count=1, zone=zones[0], volumes={"data": {"size": 10}})
    site.converge()

    site.group("db", zone=zones[1])
    refused(site, "db-1/volume/data holds data.*--delete-data")

    site.converge(delete_data=True)
    assert site.servers()["db-1"].zone == zones[1]


def test_a_disk_grows_in_place_and_never_shrinks(sandbox_site):
    site = sandbox_site
    site.group("db", count=1, volumes={"data": {"size": 10}}, boot_volume={"size": 20})
    site.converge()
    old = site.servers()["db-1"]

    site.group("db", volumes={"data": {"size": 15}}, boot_volume={"size": 25})
    site.converge(allow_destroy=False)
    new = site.servers()["db-1"]
    assert (new.id, new.volumes) == (old.id, old.volumes)

    site.group("db", volumes={"data": {"size": 12}})
    refused(site, r"fleet.yaml:\d+:\d+: Cannot change the size of db-1/volume/data.*15 or more")


def test_two_fleets_of_one_name_are_told_apart_by_id(sandbox_site):
    site = sandbox_site
    site.file["id"] = "aaaa"
    site.group("app", count=1)
    site.converge()

    site.file["id"] = "bbbb"
    refused(site, "Another fleet is called demo.*id: aaaa")
    refused(site, "Another fleet is called demo", destroy=True)
    del site.file["id"]
    refused(site, "Another fleet is called demo", destroy=True)


def test_without_an_id_a_file_must_share_a_node_with_the_fleet(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    site.converge()

    site.file["groups"] = {"web": {"count": 1}}
    refused(site, "This may be another fleet called demo.*app-1")

    site.group("app", count=0)
    site.converge()
    assert list(site.servers()) == ["web-1"]


def test_a_fleet_whose_name_starts_alike_is_left_alone(sandbox_site):
    site = sandbox_site
    site.file["fleet"] = "demo-2"
    site.group("app", count=1)
    site.converge()
    neighbour = site.backend.servers("demo-2")["demo-2-app-1"]

    site.file["fleet"] = "demo"
    site.converge()
    site.destroy()

    assert site.backend.servers("demo-2") == {"demo-2-app-1": neighbour}


def test_an_unowned_server_with_our_name_is_neither_taken_nor_doubled(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    site.load()
    site.backend.create_foreign_server("demo-app-1")

    refused(site, "app-1/server cannot have the server name demo-app-1.*adopt")
    site.destroy()
    assert list(site.servers()) == ["app-1"]


def test_apply_stops_if_the_plan_under_the_lease_differs(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    site.converge()
    site.group("app", metadata={"team": "red"})

    with site.connect() as connection:
        approved = connection.plan()
        site.backend.delete_server(site.servers()["app-2"])
        before = site.servers(), site.resource_counts()
        with pytest.raises(FleetError, match=r"(?s)no longer what was approved.*app-2/server"):
            connection.apply(approved)

    assert (site.servers(), site.resource_counts()) == before


def test_a_saved_plan_holds_no_secret_and_notices_when_one_changes(
    sandbox_site, tmp_path, monkeypatch
):
    site, path = sandbox_site, tmp_path / "plan.json"
    monkeypatch.setenv("TOKEN", "first-secret")
    site.group(
        "app", count=1, user_data="#!/bin/sh\nlogin hunter2\n", metadata={"token": {"env": "TOKEN"}}
    )
    with site.connect() as connection:
        connection.save_plan(connection.plan(), path)
    assert json.loads(path.read_text())["summary"]["create"] > 0
    assert "hunter2" not in path.read_text() and "first-secret" not in path.read_text()

    monkeypatch.setenv("TOKEN", "second-secret")
    with (
        site.connect() as connection,
        pytest.raises(FleetError, match="no longer what was approved"),
    ):
        connection.load_plan(path)

    monkeypatch.setenv("TOKEN", "first-secret")
    with site.connect() as connection:
        assert connection.apply(connection.load_plan(path)).ok
    assert site.servers()["app-1"].metadata["token"] == "first-secret"
