import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML


@pytest.mark.parametrize("cloud", ["openstack", "aws", "gcp"])
def test_the_starter_file_fits_its_schema_and_runs_in_the_sandbox(run, cloud):
    run("init", "--cloud", cloud)

    text = Path("fleet.yaml").read_text()
    schema = json.loads(Path(text.splitlines()[0].partition("$schema=")[2]).read_text())
    jsonschema.validate(YAML().load(text), schema)
    assert schema == run("schema").json
    run("apply", "--sandbox", "--yes")
    assert list(run("output", "--sandbox", "--json").json["nodes"]) == ["web-1", "web-2"]


def test_each_starter_file_has_an_id_of_its_own(run):
    ids = set()
    for name in "a.yaml", "b.yaml":
        run("init", "shop", "-f", name)
        ids.add(YAML().load(Path(name))["id"])

    assert len(ids) == 2


def test_init_never_overwrites(run):
    Path("fleet.yaml").write_text("mine")
    Path("fleet.schema.json").write_text("mine too")

    assert "exists already" in run("init", status=1).err
    run("init", "-f", "other.yaml")

    assert Path("fleet.yaml").read_text() == "mine"
    assert Path("fleet.schema.json").read_text() == "mine too"


def test_init_refuses_a_bad_name_or_place_and_writes_nothing(run):
    assert "Invalid name" in run("init", "my fleet", status=1).err
    assert "Cannot write" in run("init", "-f", "nowhere/fleet.yaml", status=1).err
    assert list(Path().iterdir()) == []


def test_scale_and_remove_edit_the_file_and_name_the_nodes(run):
    run("init")

    assert "Added web-3..5" in run("scale", "web", 5).out
    assert "Removed web-2 " in run("remove", "web-2").out
    assert "Removed web-5 " in run("scale", "web", 3).out
    assert "already" in run("scale", "web", 3).out
    assert run("validate", "--json").json["nodes"] == ["web-1", "web-3", "web-4"]


def test_validate_checks_cloud_config(cli, shop):
    shop.group("app", user_data="#cloud-config\nruncmds: [ls]\n")

    assert "Did you mean runcmd?" in cli("validate", status=1).words
    cli("status")
