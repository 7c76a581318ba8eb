"""A fleet file that a test edits, and the commands that it runs on it."""

import copy
import json
import os
import secrets
import subprocess
import sys
from collections import Counter

import fleetform

INTENT = (
    "destroy",
    "delete_data",
    "replace",
    "cancel_replace",
    "skip_gates",
    "targets",
    "limit",
    "resend",
)


def with_checks(file):
    file = copy.deepcopy(file)
    defaults = file.get("defaults", {})
    for settings in (*file.get("groups", {}).values(), *(file.get("nodes") or {}).values()):
        given = defaults | (settings or {})
        rollout = (defaults.get("rollout") or {}) | (given.get("rollout") or {})
        has_data = "volumes" in given or "volumes" in json.dumps(given.get("nodes", {}))
        if settings is not None and has_data and not rollout.keys() & {"ready", "healthy"}:
            settings["rollout"] = settings.get("rollout", {}) | {"ready": {"cloud_init": True}}
    return file


class Site:
    def __init__(self, backend, folder):
        self.backend, self.sandbox, self.timing = backend, backend.sandbox, backend.timing
        self.path = folder / "fleet.yaml"
        self.events = []
        # The lab is shared, so each test's fleet there has a name of its own.
        name = "demo" if backend.sandbox else f"t{secrets.token_hex(4)}"
        defaults = {
            "flavor": backend.flavors[0],
            "image": backend.images[0],
            "nics": [backend.nics[0]],
        }
        defaults |= backend.defaults
        self.file = copy.deepcopy(
            {
                "fleet": name,
                "cloud": backend.cloud,
                **backend.head,
                "defaults": defaults,
                "groups": {},
            }
        )

    @property
    def name(self):
        return self.file["fleet"]

    @property
    def defaults(self):
        return self.file["defaults"]

    def group(self, name, /, **settings):
        """Add a group, or change some of its settings."""
        self.file["groups"].setdefault(name, {}).update(copy.deepcopy(settings))

    def name_subnets(self):
        """On a routed network, that gives the nodes their addresses before they boot."""
        for settings in (self.defaults, *self.file["groups"].values()):
            for nic in settings.get("nics", ()) if self.backend.variant == "routed" else ():
                nic["subnet"] = nic["network"]

    def load(self):
        text = json.dumps(with_checks(self.file) if self.is_careful else self.file, indent=1)
        self.backend.skip_if_lacking(text)
        self.path.write_text(text)
        fleet = fleetform.load([self.path])
        if self.sandbox and self.stocks:
            self.sandbox.stock(fleet)
        return fleet

    stocks = True
    is_careful = True  # Nodes with data volumes and no check get one, as their roll demands.

    def connect(self):
        url, fleet = self.sandbox and self.sandbox.url, self.load()
        self.backend.await_listings()
        return fleetform.Connection(fleet, sandbox=url, timing=self.timing)

    def plan(self, **intent):
        with self.connect() as connection:
            return connection.plan(**intent)

    def document(self, **intent):
        with self.connect() as connection:
            return connection.document(connection.plan(**intent))

    def changes(self, **intent):
        """Return the plan as address -> action."""
        return {str(change.address): str(change.action) for change in self.plan(**intent).changes}

    def try_apply(self, **options):
        """Apply with every consent that a prompt gives, and return the outcome."""
        intent = {name: options.pop(name) for name in INTENT if name in options}
        options = {"allow_destroy": True, "reviewed": True, "on_replan": lambda _: None} | options
        with self.connect() as connection:
            plan = connection.plan(**intent)
            return connection.apply(plan, **({"listener": self.events.append} | options))

    def apply(self, **options):
        outcome = self.try_apply(**options)
        assert outcome.ok, outcome.failed
        return outcome

    def converge(self, **options):
        """Apply, and see that nothing is left to do."""
        self.apply(**options)
        assert self.document()["changes"] == []

    def destroy(self):
        self.apply(destroy=True, delete_data=True)

    def outputs(self, **options):
        with self.connect() as connection:
            return connection.outputs(**options)

    def servers(self):
        """Return what an independent client sees, by node where the default name is used."""
        found = self.backend.servers(self.name)
        return {name.removeprefix(f"{self.name}-"): server for name, server in found.items()}

    def resource_counts(self):
        """The one object that holds the history counts only once the fleet has gone."""
        counts = +self.backend.resource_counts(self.name)
        return counts - Counter(history=1) if counts.keys() - {"history"} else counts

    def spawn(self, *args):
        """Start the real command line on this site's cloud."""
        self.load()
        env = os.environ | ({"FLEETFORM_SANDBOX_URL": self.sandbox.url} if self.sandbox else {})
        return subprocess.Popen(
            [sys.executable, "-m", "fleetform", *args],
            cwd=self.path.parent,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def clean_up(self):
        keep = ("fleet", "id", "cloud", *self.backend.head)
        self.file = {key: self.file[key] for key in keep if key in self.file}
        self.file["groups"] = {"none": {"count": 0}}
        self.file["defaults"] = {"flavor": "x", "image": "x", "nics": [self.backend.nics[0]]}
        self.try_apply(destroy=True, delete_data=True)
