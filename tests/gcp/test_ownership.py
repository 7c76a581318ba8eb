"""Marks on Google Cloud: how they are stored, put on, taken off, and not inherited."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetform import FleetError
from fleetform.clouds.gcp import names
from fleetform.engine.owner import Owner
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.sandbox.gcp import rules
from tests.backends.gcp import metadata_of
from tests.sandbox.test_gcp_provider import CONFIGURATION
from tests.support.marks import put_on, release
from tests.support.tofu import Tofu

ZONE = "us-east1-b"
WORDS = st.text(min_size=1, max_size=70)
BALANCER = {
    "floating_ip": True,
    "per_node": {"ssh": {"targets": "app", "first_port": 2200, "target_port": 22}},
    "services": {"web": {"targets": "app", "port": 80}},
}


def claim(site, links):
    """Mark what other software made. `links` has each address's link."""
    google = site.backend.google
    docs = [
        d for n in ("instances", "disks", "addresses") for d in google.all(f"{n}.aggregatedList")
    ]
    ids = {names.path_of(doc["selfLink"]): doc["id"] for doc in docs}
    with site.connect() as connection:
        mark = Owner(connection.fleet.name, connection.fleet.id or "").bare_mark
        put_on(connection, {ids[names.path_of(link)]: mark(a) for a, link in links.items()})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(fleet=st.text("aZ09_.-", min_size=1, max_size=63), node=WORDS, key=WORDS, note=WORDS)
def test_any_mark_fits_in_labels_and_any_address_in_a_name(fleet, node, key, note):
    mark = Mark(fleet, "Id_1", Address(node, "volume", key), {"user_data": note})
    labels = names.to_labels(mark)

    rules.check_labels(labels)
    assert names.from_labels(labels | {"theirs": "1"}) == mark
    rules.check_name("name", names.name_for(Owner(fleet), mark.address))
    rules.check_name("tag", names.tag_for(Owner(fleet), key))


def test_the_stored_format_does_not_drift(site):
    site.defaults["volumes"] = {"data": {"size": 1}}
    site.converge()

    [doc] = site.backend.instances().values()
    boot, data = (disk["source"].rpartition("/")[2] for disk in doc["disks"])
    assert metadata_of(doc)["fleetform"] == (
        "[fleetform:1 fleet=demo node=app-1 role=server group=app image=debian-cloud/debian-12 "
        f"volumes=lmo4w] us-east1-b demo-app-1 {boot}"
    )
    assert data == "demo-app-1-volume-data-743d3ri6"
    assert site.backend.google.call("disks.get", zone=ZONE, disk=data)["labels"] == {
        "fleetform-format": "1",
        "fleetform-fleet": "demo",
        "fleetform-node": "app-1",
        "fleetform-role": "volume_2fdata",
        "fleetform-keep": "yes",
    }


def test_a_copy_of_an_instance_is_not_ours_but_one_that_was_renamed_is(site):
    site.converge()
    backend, server = site.backend, site.servers()["app-1"]
    backend.create_foreign_server("copy", metadata=backend.on(server, "get")["metadata"])
    assert site.changes() == {}

    backend.stop_server(server)
    backend.on(server, "setName", body={"currentName": "demo-app-1", "name": "mine"})
    site.converge()
    assert site.servers()["app-1"].id == server.id
    site.destroy()
    assert list(site.servers()) == ["copy"]


def test_a_foreign_disk_with_the_instances_name_is_not_booted_from(site):
    site.backend.google.call("disks.insert", zone=ZONE, body={"name": "demo-app-1", "sizeGb": "77"})
    site.converge()
    site.destroy()
    assert [disk["sizeGb"] for disk in site.backend.google.all("disks.aggregatedList")] == ["77"]


def test_an_address_that_a_foreign_instance_has_is_refused(site):
    site.backend.create_foreign_server("other")
    [ip] = site.servers()["other"].ips
    site.defaults["nics"] = [{"network": "default", "ip": ip}]
    with pytest.raises(FleetError, match="instances/other, which is not part of this fleet"):
        site.plan()


def test_an_address_that_somebody_reserved_is_borrowed(site):
    subnet = "regions/us-east1/subnetworks/default"
    body = {"name": "theirs", "addressType": "INTERNAL", "subnetwork": subnet}
    site.backend.google.call("addresses.insert", region="us-east1", body=body)
    [held] = site.backend.google.all("addresses.aggregatedList")
    site.defaults["nics"] = [{"network": "default", "ip": held["address"]}]

    site.converge()
    assert site.servers()["app-1"].ips == (held["address"],)
    site.destroy()
    assert site.backend.google.all("addresses.aggregatedList") == [held]


def test_an_instance_and_disk_made_by_others_are_taken_over_without_a_rebuild(site):
    backend = site.backend
    backend.google.call("disks.insert", zone=ZONE, body={"name": "data", "sizeGb": "5"})
    image = {"sourceImage": "projects/debian-cloud/global/images/family/debian-12"}
    backend.create_foreign_server(
        "demo-app-1",
        disks=[
            {"boot": True, "autoDelete": True, "initializeParams": image},
            {"source": f"zones/{ZONE}/disks/data", "autoDelete": True},
        ],
        networkInterfaces=[{"accessConfigs": [{}]}],
    )
    before, doc = site.servers()["app-1"], backend.instances()["demo-app-1"]
    site.defaults.update(nics=[{"network": "default"}], volumes={"data": {"size": 5}})
    site.defaults["floating_ip"] = True

    data = Address("app-1", "volume", "data")
    claim(site, {Address("app-1", "server"): doc["selfLink"], data: doc["disks"][1]["source"]})
    site.converge(allow_destroy=False)
    assert backend.instances()["demo-app-1"]["disks"] == doc["disks"]
    assert site.servers()["app-1"].id == before.id

    site.converge(replace=["app-1"])
    after = site.servers()["app-1"]
    assert after.id != before.id
    assert (after.ips, after.floating_ips, after.volumes) == (
        before.ips,
        before.floating_ips,
        before.volumes,
    )


def test_once_every_mark_is_off_the_fleet_is_not_found_and_nothing_is_lost(site):
    site.file["load_balancers"] = {"gate": BALANCER}
    site.defaults.update(volumes={"data": {"size": 1}}, floating_ip=True, server_group="spread")
    site.converge()
    resource_counts, forwards = site.resource_counts(), site.backend.forwards("demo")

    release(site)

    assert site.plan(destroy=True).is_new
    assert (site.resource_counts(), site.backend.forwards("demo")) == (resource_counts, forwards)
    assert metadata_of(site.backend.instances()["demo-app-1"]) == {}
    assert not any("labels" in disk for disk in site.backend.google.all("disks.aggregatedList"))


@pytest.mark.peers
def test_what_terraform_made_is_marked_and_unmarked_without_a_change(site, tmp_path):
    wanted = ("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", "GOOGLE_OAUTH_ACCESS_TOKEN")
    tofu = Tofu(tmp_path / "tofu", {name: site.sandbox.environment()[name] for name in wanted})
    (tofu.folder / "main.tf").write_text(CONFIGURATION)
    tofu.init()
    tofu.apply()
    before = site.servers()["db"]
    links = {r["type"]: r["instances"][0]["attributes"]["id"] for r in tofu.state()["resources"]}
    site.defaults.update(
        name="db",
        flavor="n1-standard-4",
        image="ubuntu-os-cloud/ubuntu-2204-lts",
        nics=[{"network": "default"}],
        boot_volume={"size": 20},
        local_ssds=1,
        volumes={"data": {"size": 50}},
        floating_ip=True,
    )

    claim(
        site,
        {
            Address("app-1", "server"): links["google_compute_instance"],
            Address("app-1", "volume", "data"): links["google_compute_disk"],
            Address("app-1", "floating_ip"): links["google_compute_address"],
        },
    )
    assert not site.plan().rolls
    site.converge(allow_destroy=False)
    release(site)

    assert site.servers()["db"] == before
    assert tofu.changes() == {}


def test_a_disk_that_was_copied_with_its_labels_is_never_cleaned_up_as_a_duplicate(site):
    site.defaults["volumes"] = {"data": {"size": 1}}
    site.converge()
    google = site.backend.google
    [labels] = [disk["labels"] for disk in google.all("disks.aggregatedList") if "labels" in disk]
    google.call("disks.insert", zone=ZONE, body={"name": "copy", "sizeGb": "1", "labels": labels})

    with pytest.raises(FleetError, match=r"(?s)app-1/volume/data has been copied.*disks/copy"):
        site.plan()
