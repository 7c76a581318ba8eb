"""A site with the command line and OpenTofu beside it."""

import json
import os
from dataclasses import dataclass

from fleetform.cli.app import run
from tests.support.tofu import Tofu

# Provider 1 asks Neutron for balancers unless it is told otherwise.
OCTAVIA = {"OS_USE_OCTAVIA": "true"}
# What only steers the OpenStack provider, so that no import can read it.
SWITCHES = {
    *("enable_online_resize", "volume_retype_policy"),
    *("force_delete", "stop_before_destroy", "vendor_options"),
}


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
        self.site, self.backend, self.folder = site, site.backend, site.path.parent
        self._capsys = capsys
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

    def unprotect(self, name="fleet.yaml"):
        """Allow the rebuild of adopted servers that have only a root disk."""
        path = self.folder / name
        text = path.read_text()
        assert "protect: true" in text
        path.write_text(text.replace("protect: true", "protect: false"))
        self.run("apply", "--yes", "--max-effect", "none", "-f", name)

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
        variables = {f"TF_VAR_{name}": value for name, value in variables.items()}
        return Tofu(self.folder / folder, env | OCTAVIA | variables)


def planned(tofu):
    """Return the addresses that a plan would import, and the plan's text if it would do more."""
    lines = tofu.run("plan", "-json", "-out=tofu.plan").stdout.splitlines()
    changes = [
        each["change"] for each in map(json.loads, lines) if each["type"] == "planned_change"
    ]
    others = [change for change in changes if change["action"] not in ("import", "noop")]
    imports = {change["resource"]["addr"] for change in changes if "importing" in change}
    if others:
        plan = json.loads(tofu.run("show", "-json", "tofu.plan").stdout)
        others = [each for each in plan["resource_changes"] if _is_real(each["change"])]
    return imports, tofu.run("show", "tofu.plan").stdout if others else ""


def _is_real(change):
    """Sensitive values, and the switches of what is being imported, change in the state alone."""
    if change["actions"] != ["update"]:
        return change["actions"] != ["no-op"]
    skipped = SWITCHES if "importing" in change else ()
    before, after = (
        {name: value for name, value in change[side].items() if name not in skipped}
        for side in ("before", "after")
    )
    if skipped and before.get("timeouts") and not any(before["timeouts"].values()):
        before["timeouts"] = after["timeouts"] and before["timeouts"]  # Imported as an empty block.
    return before != after
