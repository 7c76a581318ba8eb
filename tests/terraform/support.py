"""A site with the command line and OpenTofu beside it."""

import json
import os
from dataclasses import dataclass

from fleetform.cli.app import run
from tests.support.tofu import Tofu

# Provider 1 asks Neutron for balancers unless it is told otherwise.
OCTAVIA = {"OS_USE_OCTAVIA": "true"}


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def said(self):
        """Both streams, without their line wrapping."""
        return " ".join(f"{self.out} {self.err}".split())


class Desk:
    def __init__(self, site, monkeypatch, capsys):
        self.site, self.world, self.folder = site, site.world, site.path.parent
        self._capsys, self.used_tofu = capsys, False
        monkeypatch.chdir(self.folder)
        if site.sandbox:
            monkeypatch.setenv("FLEETFORM_SANDBOX_URL", site.sandbox.url)
        else:
            monkeypatch.setenv("OS_CLOUD", "lab")

    def run(self, *args, status=0):
        self._capsys.readouterr()
        ran = Ran(run(list(map(str, args))), *self._capsys.readouterr())
        assert ran.status == status, ran.out + ran.err
        assert "Unexpected" not in ran.err
        return ran

    def export(self, *args, **options):
        self.site.load()
        return self.run("export", "out", *args, **options)

    def exported(self):
        return "".join(path.read_text() for path in sorted((self.folder / "out").iterdir()))

    def tofu(self, folder="out", **variables):
        if self.site.sandbox:
            env = self.site.sandbox.environment()
        else:
            env = {name: os.environ[name] for name in ("OS_CLIENT_CONFIG_FILE", "OS_CLOUD")}
        self.used_tofu = True
        variables = {f"TF_VAR_{name}": value for name, value in variables.items()}
        return Tofu(self.folder / folder, env | OCTAVIA | variables)


def planned(tofu):
    """Return the addresses that a plan would import, and what else it would do."""
    tofu.run("plan", "-out=tofu.plan")
    plan = json.loads(tofu.run("show", "-json", "tofu.plan").stdout)
    changes = {each["address"]: each["change"] for each in plan.get("resource_changes", [])}
    others = {a: _summary(c) for a, c in changes.items() if c["actions"] != ["no-op"]}
    return {address for address, change in changes.items() if "importing" in change}, others


def _summary(change):
    before, after = change["before"] or {}, change["after"] or {}
    differing = {k: (before.get(k), v) for k, v in after.items() if before.get(k) != v}
    return change["actions"], differing if before else {}
