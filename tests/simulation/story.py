"""One seeded sequence of file edits, faults, kills and other software's changes."""

import json
import random
import re
from collections import Counter

import fleetform
from tests.simulation.machine import Machine

IMAGES, FLAVORS = ("ubuntu-22.04", "ipxe"), ("m1.small", "small")


def play(seed, folder, steps=5):
    random.seed(seed)  # The engine's own jitter.
    dice = random.Random(seed)
    with Machine(dice) as machine:
        story = Story(machine, dice, folder / "fleet.yaml")
        try:
            story.run(rough=True)
            for _ in range(steps):
                for _ in range(dice.randint(0, 2)):
                    dice.choice(story.events)()
                story.run(rough=dice.random() < 0.7)
            story.run(rough=False)
            story.finish()
        except Exception as error:
            error.add_note(f"seed {seed}:\n  " + "\n  ".join(story.log))
            raise
        return story.tally


class Story:
    def __init__(self, machine, dice, path):
        self.machine, self.dice, self.path = machine, dice, path
        self.groups = {
            "app": {"count": 2, "retired": [], "floating_ip": "floating"},
            "db": {
                "count": 2,
                "retired": [],
                "zones": ["nova", "az2"],
                "boot_volume": {"size": 10},
            },
        }
        self.groups["db"]["volumes"] = {"data": {"size": 1}}
        ssh = {"targets": ["app"], "first_port": 2200, "target_port": 22}
        sql = {"targets": ["db"], "port": 5432}
        gate = {"network": "private", "per_node": {"ssh": ssh}, "services": {"sql": sql}}
        self.balancers = {"gate": gate} if dice.random() < 0.3 else {}
        self.text, self.fleet, self.destroying = "", None, False
        self.events = [
            self.scale,
            self.remove,
            self.reorder,
            self.new_image,
            self.resize,
            self.retag,
        ]
        self.events += [self.lose_server, self.stop_server, self.annotate, self.add_stranger]
        self.facts = {}  # (node, what) -> the value that must last.
        self.server_ids = {}
        self.rebuildable = set()  # Nodes whose server may go, since an edit asked for it.
        self.replace, self.was_up, self.outages = set(), set(), []
        self.annotated, self.strangers = set(), set()
        self.log, self.tally = [], Counter()
        machine.on_write = self.watch_write

    # What users and other software do.

    def scale(self):
        _, group = self.any_group("scale")
        group["count"] = self.dice.randint(1, 3)

    def remove(self):
        name, group = self.any_group("remove from")
        if group["count"] > 1:
            group["retired"].append(int(self.dice.choice(self.members(name)).split("-")[1]))
            group["count"] -= 1

    def reorder(self):
        self.log.append("reorder")
        self.groups = dict(reversed(self.groups.items()))
        self.groups["db"]["zones"].reverse()

    def new_image(self):
        name, group = self.any_group("new image for")
        if self.dice.random() < 0.3:
            self.replace.add(node := self.dice.choice(self.members(name)))
            self.rebuildable.add(node)
            self.log[-1] = f"--replace {node}"
        else:
            group["image"] = IMAGES[group.get("image", IMAGES[0]) == IMAGES[0]]
            self.rebuildable.update(f"{name}-{number}" for number in range(20))

    def resize(self):
        _, group = self.any_group("resize")
        group["flavor"] = FLAVORS[group.get("flavor", FLAVORS[0]) == FLAVORS[0]]

    def retag(self):
        _, group = self.any_group("retag")
        group["metadata"] = {key: str(self.dice.random()) for key in self.dice.sample("abc", 2)}

    def lose_server(self):
        if server := self.any_server("delete"):
            self.machine.ask("compute", "DELETE", f"/servers/{server['id']}")
            self.server_ids.pop(server["name"].removeprefix("demo-"), None)
            # Only a zone that the file deals out is written down apart from the server.
            if server["name"].startswith("demo-app"):
                self.facts.pop((server["name"].removeprefix("demo-"), "zone"), None)

    def stop_server(self):
        if server := self.any_server("stop"):
            self.machine.ask(
                "compute", "POST", f"/servers/{server['id']}/action", {"os-stop": None}
            )

    def annotate(self):
        if server := self.any_server("annotate"):
            path, body = f"/servers/{server['id']}/metadata", {"metadata": {"theirs": "x"}}
            if self.machine.ask("compute", "POST", path, body).status == 200:
                self.annotated.add(server["id"])

    def add_stranger(self):
        """A volume that looks like ours, but belongs to a fleet with a longer name."""
        self.log.append("add a stranger")
        mark = "[fleetform:1 fleet=demo2 node=db-1 role=volume/data]"
        body = {"volume": {"size": 1, "name": "stranger", "description": mark}}
        reply = self.machine.ask("block-storage", "POST", "/volumes", body)
        self.strangers.add(reply.body["volume"]["id"])

    # Runs, and the promises.

    def run(self, *, rough, **intent):
        machine, dice, settings = self.machine, self.dice, self.machine.sandbox.settings
        machine.now += dice.choice([0.1, 3, 200] if rough else [3, 200])
        machine.dead = False
        machine.writes_left = dice.randint(0, 40) if rough and dice.random() < 0.7 else None
        settings.fault_rate = dice.choice([0, 0.03, 0.1]) if rough else 0
        settings.listing_lag = dice.choice([0, 0, 2]) if rough else 0
        settings.failing_boots = set()
        if rough and dice.random() < 0.15:
            settings.failing_boots = {f"demo-{dice.choice(self.nodes())}"}
        self.log.append(
            f"run {intent or ''} kill={machine.writes_left} faults={settings.fault_rate} "
            f"lag={settings.listing_lag} failing={settings.failing_boots or ''}"
        )
        for node, what in list(self.facts):
            if (node not in self.nodes() or intent) and (what != "volume" or intent):
                del self.facts[node, what]
        self.rebuildable.update(n for n in self.server_ids if n not in self.nodes() or intent)
        self.destroying = bool(intent)
        # A node that an earlier run left in mid-change has not been back in service.
        self.was_up = {n for n, s in self.servers().items() if is_up(s) and n in self.nodes()}
        replace, self.replace = self.replace & set(self.nodes()), set()
        ok = False
        try:
            with self.connect() as connection:
                plan = connection.plan(replace=() if intent else replace, **intent)
                outcome = connection.apply(
                    plan, allow_destroy=True, lock_timeout=300, on_replan=lambda _: None
                )
                ok = outcome.ok
                self.log += [f"  failed {e.address}: {e.message}" for e in outcome.failed]
        except fleetform.FleetError as error:
            self.log.append(f"  {error}")
        assert not self.outages, self.outages
        assert ok or rough, "a run on a calm cloud must finish the job"
        self.tally.update(runs=1, kills=machine.dead, failures=not (ok or machine.dead))
        settings.fault_rate = settings.listing_lag = 0
        machine.writes_left, machine.dead = None, False
        self.check_what_must_last()
        if not rough and not intent:
            self.check_converged()

    def watch_write(self, method, path, body):
        """Before we take a node down, every other node of its group that has run is up."""
        parts = path.split("/")
        downs = method == "DELETE" and len(parts) == 3
        downs |= parts[-1] == "action" and bool({"os-stop", "resize"} & set(body))
        if parts[1] != "servers" or not downs or self.destroying:
            return
        servers = self.servers()
        for node, server in servers.items():
            if server["id"] == parts[2] and node in self.was_up and is_up(server):
                # The engine would take an exception for a failed step, so this is checked later.
                self.outages += [
                    f"{node} went down while {other} was down"
                    for other in self.members(node.split("-")[0])
                    if other not in servers or not is_up(servers[other])
                ]

    def check_what_must_last(self):
        servers, now = self.servers(), {}
        for node, id_ in self.server_ids.items():
            stays = servers.get(node, {}).get("id") == id_
            assert stays or node in self.rebuildable, f"{node} lost its server unasked"
        self.server_ids = {node: s["id"] for node, s in servers.items() if s["status"] == "ACTIVE"}
        for node, server in servers.items():
            assert server["id"] not in self.annotated or "theirs" in server["metadata"]
            if server["status"] == "ACTIVE" and node in self.nodes() and not self.destroying:
                now[node, "zone"] = server["OS-EXT-AZ:availability_zone"]
                for address in server["addresses"]["private"]:
                    now[node, address["OS-EXT-IPS:type"]] = address["addr"]
        volumes = {volume["id"]: volume for volume in self.list("block-storage", "volumes/detail")}
        for volume in volumes.values():
            if volume["name"].endswith("-data") and volume["attachments"] and not self.destroying:
                now[volume["name"].removeprefix("demo-").removesuffix("-data"), "volume"] = volume[
                    "id"
                ]
        for listener in self.list("load-balancer", "lbaas/listeners"):
            node = re.search(r"node=(\S+)", listener["description"])
            if node and node[1] in self.nodes() and not self.destroying:
                now[node[1], "balancer port"] = listener["protocol_port"]
        for key, value in now.items():
            assert self.facts.setdefault(key, value) == value, f"{key} changed"
        data = {value for (_, what), value in self.facts.items() if what == "volume"}
        assert data | self.strangers <= volumes.keys(), "a volume was lost"

    def check_converged(self):
        self.rebuildable.clear()
        with self.connect() as colleague:
            assert colleague.document(plan := colleague.plan())["changes"] == []
        servers, app, db = self.servers(), self.members("app"), self.members("db")
        assert {node: is_up(s) for node, s in servers.items()} == dict.fromkeys(app + db, True)
        for name, group in self.groups.items():
            flavors = {servers[node]["flavor"]["original_name"] for node in self.members(name)}
            assert flavors == {group.get("flavor", FLAVORS[0])}
        assert self.resource_counts() == +Counter(
            servers=len(app + db),
            ports=len(app + db) + len(self.balancers),
            loadbalancers=len(self.balancers),
            listeners=len(self.balancers) * (len(app) + 1),
            pools=len(self.balancers) * (len(app) + 1),
            floatingips=len(app),
            volumes=2 * len(db) + len(plan.retained),
        )

    def finish(self):
        self.run(rough=True, destroy=True, delete_data=True)
        self.run(rough=False, destroy=True, delete_data=True)
        assert not self.resource_counts()

    # Reading, without the product's own readers.

    def list(self, service, path):
        key = path.removesuffix("/detail").rpartition("/")[2].replace("-", "_")
        return self.machine.ask(service, "GET", f"/{path}").body[key]

    def servers(self):
        listed = self.list("compute", "servers/detail")
        listed.sort(key=lambda server: server["status"] == "ACTIVE")
        return {server["name"].removeprefix("demo-"): server for server in listed}

    def resource_counts(self):
        stock = ("default", "permit_all", "stranger")
        return +Counter(
            {
                path.removeprefix("lbaas/").split("/")[0]: sum(
                    each.get("name") not in stock
                    and not each.get("device_owner", "").startswith("network:")
                    for each in self.list(service, path)
                )
                for service, path in [
                    ("compute", "servers/detail"),
                    ("network", "ports"),
                    ("network", "floatingips"),
                    ("network", "security-groups"),
                    ("block-storage", "volumes/detail"),
                    ("load-balancer", "lbaas/loadbalancers"),
                    ("load-balancer", "lbaas/listeners"),
                    ("load-balancer", "lbaas/pools"),
                ]
            }
        )

    def members(self, name):
        group = self.groups[name]
        return [f"{name}-{n}" for n in range(1, 20) if n not in group["retired"]][: group["count"]]

    def nodes(self):
        return [node for name in sorted(self.groups) for node in self.members(name)]

    def any_group(self, verb):
        name = self.dice.choice(sorted(self.groups))
        self.log.append(f"{verb} {name}")
        return name, self.groups[name]

    def any_server(self, verb):
        servers = [server for _, server in sorted(self.servers().items()) if is_up(server)]
        server = self.dice.choice(servers) if servers else None
        self.log.append(f"someone does {verb} {server and server['name']}")
        return server

    def connect(self):
        defaults = {"flavor": FLAVORS[0], "image": IMAGES[0], "nics": [{"network": "private"}]}
        file = {"fleet": "demo", "id": "x1", "cloud": "openstack", "defaults": defaults}
        text = json.dumps(file | {"groups": self.groups, "load_balancers": self.balancers})
        if text != self.text:
            self.path.write_text(text)
            self.text, self.fleet = text, fleetform.load([self.path])
        return fleetform.Connection(self.fleet, sandbox="simulated")


def is_up(server):
    return server["status"] == "ACTIVE" and not server["OS-EXT-STS:task_state"]
