"""What `export` writes, and what it refuses to lose."""

import json
import re

import pytest

from tests.terraform.fleets import KEY, rich, with_balancer

CLOUDS = ["openstack", "aws", "gcp"]


def pins(desk):
    return json.loads((desk.folder / "out" / "fleetform-pins.json").read_text())


@pytest.mark.parametrize("cloud", CLOUDS)
def test_offline_a_node_keeps_its_zone_and_port_whatever_happens_to_the_others(desk_on, cloud):
    desk = desk_on(cloud)
    site, (first, second) = desk.site, desk.backend.zones
    site.group("app", count=3, zones=[first, second])
    with_balancer(site)
    desk.export("--offline")

    site.group("app", count=3, retired=[1])
    desk.export("--offline")

    assert pins(desk)["ports"] == {"gate/ssh": {"app-2": 2201, "app-3": 2202, "app-4": 2203}}
    assert pins(desk)["zones"] == {"app-2": second, "app-3": first, "app-4": first}
    table = (desk.folder / "out" / "nodes.tf").read_text()
    assert re.findall(r'"(app-\d)" = \{.*?= "?(22\d\d)', table, re.S) == [
        ("app-2", "2201"),
        ("app-3", "2202"),
        ("app-4", "2203"),
    ]
    assert site.sandbox.requests.total == 0


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_offline_export_repeats_the_last_one_with_the_cloud(desk_on, cloud):
    desk = desk_on(cloud)
    rich(desk.site)
    desk.site.converge()
    desk.site.sandbox.requests.clear()
    desk.export()
    before = desk.exported()

    desk.export("--offline")

    assert desk.exported() == before
    assert "import {" in before


def test_export_writes_nothing_to_the_cloud_and_says_when_it_differs_from_the_file(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=1)
    desk.site.converge()
    desk.site.group("app", count=2)
    desk.site.sandbox.requests.clear()

    ran = desk.export()

    assert "The cloud differs from the file" in ran.said
    assert [path for method, path in desk.site.sandbox.requests if method != "GET"] == [
        "/identity/v3/auth/tokens"
    ]
    assert [to for to in pins(desk)["imports"] if "app-2" in to] == []


def test_secrets_become_sensitive_variables(desk_on, monkeypatch):
    desk = desk_on("openstack")
    monkeypatch.setenv("JOIN_TOKEN", 'hunter2 "${quoted}"')
    desk.site.file["vars"] = {"token": {"env": "JOIN_TOKEN"}}
    desk.site.file["nodes"] = {
        "plain": {"user_data_template": "#!/bin/sh\njoin {{ vars.token }} now\n"},
        "typed": {"admin_pass": "hunter2-typed", "metadata": {"t": {"env": "JOIN_TOKEN"}}},
        "coded": {"user_data_template": "#!/bin/sh\né {{ vars.token }}\n", "ssh_keys": {"a": KEY}},
        "upper": {"user_data_template": "{{ vars.token }} {{ vars.token | upper }}"},
    }

    ran = desk.export("--offline")

    text = desk.exported()
    assert "hunter2" not in (text + ran.said).lower()
    assert "base64" not in text
    assert "join ${var.JOIN_TOKEN} now" in text
    names = re.findall(r'variable "(.*)" \{\n  type      = string\n  sensitive = true', text)
    assert names == ["JOIN_TOKEN", "admin_pass_typed", "user_data_coded", "user_data_upper"]
    assert all(f"TF_VAR_{name}" in ran.said for name in names)


def test_what_is_computed_from_a_secret_becomes_a_variable_too(desk_on, monkeypatch):
    desk = desk_on("openstack")
    monkeypatch.setenv("PW", "hunter2 & more")
    monkeypatch.setenv("PIN", "739")
    desk.site.file["vars"] = {"pw": {"env": "PW"}, "pin": {"env": "PIN"}}
    metadata = {"url": "db://{{ vars.pw | urlencode }}@host", "pin": "pin {{ vars.pin }}"}
    desk.site.file["nodes"] = {
        "db": {"metadata": metadata, "user_data_template": "{{ vars.pin }}0"}
    }

    ran = desk.export("--offline")

    text = desk.exported()
    assert "hunter2" not in text + ran.said and "739" not in text
    assert "db://${var.computed_metadata_url}@host" in text
    assert "Set computed_metadata_pin to what metadata.pin computes" in " ".join(ran.said.split())


def test_a_secret_in_a_name_stays_out_of_the_pins(desk_on, monkeypatch):
    desk = desk_on("openstack")
    monkeypatch.setenv("CODE_NAME", "hunter2")
    desk.site.file["nodes"] = {"db": {"name": {"env": "CODE_NAME"}, "boot_volume": {"size": 1}}}
    desk.site.converge()

    desk.export()

    assert "hunter2" not in desk.exported()


def test_a_peers_address_becomes_a_reference(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=2, user_data_template="seed {{ groups.app[0].ip }}")

    desk.export("--offline")
    port = 'openstack_networking_port_v2.port_private["app-1"]'
    ips = f"{port}.all_fixed_ips"
    first = f'concat([for ip in {ips} : ip if !strcontains(ip, ":")], {ips})[0]'
    assert f'"seed ${{{first}}}"' in desk.exported()

    desk.site.group("app", user_data_template="{{ groups.app[0].ip.split('.')[3] }}")
    assert "cannot be exported offline" in desk.export("--offline", status=1).said


def test_edits_and_other_files_are_not_overwritten(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=1)
    desk.export("--offline")
    main, own = desk.folder / "out" / "main.tf", desk.folder / "out" / "backend.tf"
    own.write_text("# mine\n")
    main.write_text(main.read_text() + "# mine\n")
    desk.site.group("app", count=2)
    before = desk.exported()

    assert "main.tf: The file would be overwritten" in desk.export("--offline", status=1).said
    assert desk.exported() == before

    desk.export("--offline", "--force")
    assert ("mine" in main.read_text(), own.read_text()) == (False, "# mine\n")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:40], "Cannot read the pins"),
        (lambda text: text.replace('"demo"', '"other"'), "holds the export of fleet other"),
    ],
)
def test_pins_that_cannot_be_trusted_stop_the_export(desk_on, change, message):
    desk = desk_on("openstack")
    desk.site.group("app", count=1)
    desk.export("--offline")
    path = desk.folder / "out" / "fleetform-pins.json"
    path.write_text(change(path.read_text()))

    assert message in desk.export("--offline", status=1).said


def test_after_release_only_an_offline_export_may_replace_the_last(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=1)
    desk.site.converge()
    desk.export()
    desk.run("release", "--yes")

    assert "Add --offline" in desk.export(status=1).said
