"""A release's fleet has no history, and can be healed all the same."""

import json
from importlib import import_module
from pathlib import Path

import fleetform
from tests.compatibility.test_upgrade import APPLY, assert_settled
from tests.support.site import Site


def test_a_fleet_of_a_release_is_healed_from_the_file_that_it_matches(
    release, current, cloud, monkeypatch
):
    with import_module(f"tests.backends.{cloud}").Backend() as backend:
        monkeypatch.setenv("FLEETFORM_SANDBOX_URL", backend.sandbox.url)
        site = Site(backend, Path.cwd())
        site.defaults.pop("verbatim", None)
        site.group("db", count=4, volumes={"data": {"size": 10}})
        backend.sandbox.stock(fleetform.load(site.file))
        site.path.write_text(json.dumps(site.file))
        release(*APPLY)
        old, applied = site.servers(), site.path.read_text()
        backend.delete_server(old["db-1"])
        assert current.json("history")["entries"] == []

        site.group("db", flavor=backend.flavors[1])
        backend.sandbox.stock(fleetform.load(site.file))
        site.path.write_text(json.dumps(site.file))
        assert "flavor" in json.dumps(current.json("heal", "--yes", status=1)["verdicts"]["db-1"])
        site.path.write_text(applied)
        backend.stop_server(old["db-2"])
        verdicts = current.json("heal", "--yes")["verdicts"]

        assert [verdicts[f"db-{n}"]["repair"] for n in (1, 2, 3)] == ["rebuild", "restart", None]
        new = site.servers()
        assert all(new[n].running and new[n].volumes == old[n].volumes for n in old)
        assert_settled(current)
        # The history that `heal` has begun is no resource to a release.
        assert {change["kind"] for change in release.json("plan")["changes"]} <= {"server"}
