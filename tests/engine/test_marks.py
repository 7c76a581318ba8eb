"""Marks are a stored format: what a release wrote, every later one must read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetform import FleetError
from fleetform.model import marks
from fleetform.model.address import Address
from fleetform.model.marks import Mark

words = st.text(st.characters(codec="utf-8"), min_size=1, max_size=300)
any_mark = st.builds(
    Mark,
    fleet=words,
    id=words,
    address=st.builds(Address, words | st.just(""), st.just("port"), words | st.just("")),
    notes=st.dictionaries(st.sampled_from(["home", "tags", "user_data"]), words),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(any_mark, st.text())
def test_a_mark_comes_back_whole_with_the_users_text(mark, text):
    assert marks.from_text(marks.to_text(mark, text)) == (mark, text)
    assert marks.from_tags(marks.to_tags(mark, width=63) | {"x": text}) == (mark, {"x": text})


@pytest.mark.parametrize(
    "text", ["", "[fleetform:1 role=server]", "see [fleetform:1 fleet=a role=b]"]
)
def test_what_only_resembles_a_mark_is_none(text):
    assert marks.from_text(text) == (None, text)


def test_format_one_is_written_to_the_letter(site_on):
    site = site_on("openstack")
    site.file["id"] = "x1"
    site.group("db", count=1, zones=["az2"], protect=True, generation=2, key_pair="my_key_pair")
    site.group("db", user_data="#!/bin/sh\n", admin_pass="correct horse", config_drive=True)
    site.group("db", metadata={"role": "db"}, tags=["blue"], server_group="anti-affinity")
    site.group("db", boot_volume={"size": 10}, volumes={"data": {"size": 1, "description": "Rows"}})
    site.group("db", nics=[{"network": "private", "security_groups": [], "tags": ["red"]}])
    site.converge()

    sdk = site.backend.sdk
    written = {
        "server": site.servers()["db-1"].metadata,
        "port": next(sdk.network.ports(name="demo-db-1-private")).description,
        "volumes": sorted(volume.description for volume in sdk.block_storage.volumes()),
        "group": next(sdk.compute.server_groups()).name,
    }
    assert written == {
        "server": {
            "role": "db",
            "fleetform:format": "1",
            "fleetform:fleet": "demo",
            "fleetform:id": "x1",
            "fleetform:node": "db-1",
            "fleetform:role": "server",
            "fleetform:home": "az2",
            "fleetform:protect": "yes",
            "fleetform:group": "db",
            "fleetform:generation": "2",
            "fleetform:boot_volume": "boot_volume",
            "fleetform:boot_ports": "kq6t2c63og",
            "fleetform:volumes": "s3wph",
            "fleetform:key_pair": "5eudstp7ux",
            "fleetform:server_group": "server_group/db/anti-affinity",
            "fleetform:user_data": "x52wbtnwys",
            "fleetform:user_data_parts": "md6gjk527evf6pucp4qb",
            "fleetform:config_drive": "yes",
            "fleetform:metadata": "vzivy",
            "fleetform:tags": "jswug",
            "fleetform:admin_pass": "23kveey5",
        },
        "port": "[fleetform:1 fleet=demo id=x1 node=db-1 role=port/private home=az2 tags=dllfx]",
        "volumes": [
            "[fleetform:1 fleet=demo id=x1 node=db-1 role=boot_volume home=az2 protect=yes "
            "name=b5mv7yuz6z image=lnznb6a5sb generation=2]",
            "[fleetform:1 fleet=demo id=x1 node=db-1 role=volume/data home=az2 "
            "protect=yes keep=yes uids=named name=pcqegaj5pk] Rows",
        ],
        "group": "[fleetform:1 fleet=demo id=x1 role=server_group/db/anti-affinity]",
    }


def test_marks_of_a_newer_format_stop_the_run(site_on):
    site = site_on("openstack")
    site.group("app", count=1)
    site.converge()
    site.backend.set_metadata(site.servers()["app-1"], "fleetform:format", "2")

    with pytest.raises(FleetError, match="made by a newer fleetform"):
        site.plan(destroy=True)
