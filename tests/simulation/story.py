"""One seeded sequence of file edits, commands, faults, kills and other people's changes."""

import base64
import copy
import json
import os
import random
import re
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import fleetform
from fleetform.render.markdown import plan_markdown
from tests.simulation import edits, renaming
from tests.simulation.clouds.base import OFF, UP
from tests.simulation.guests import Guests
from tests.simulation.identity import Identity
from tests.simulation.inside import Inside
from tests.simulation.machine import Machine
from tests.simulation.others import Others
from tests.simulation.settings import settings_of
from tests.simulation.values import BALANCERS, CLUSTER, NEVER, UNWORKABLE
from tests.simulation.witness import Past, Witness, should_run

PROTECTED = re.compile("protect(ion)?: false")
CONSENTS = ("allow_destroy", "reviewed", "max_effect")  # These go to `apply`, others to `plan`.


def play(cloud, seed, script=None):
    """Play a sequence, and return its tally. Raises AssertionError if a promise is broken.

    With a `script`, the cloud is calm, and each entry names the moves before one apply.
    """
    with telling(cloud, seed) as story:
        story.follow(script) if script else story.improvise()
    return story.tally


@contextmanager
def telling(cloud, seed=0):
    """Start a story on an empty cloud. An error that ends it is given the story so far."""
    random.seed(seed)  # The engine's own jitter.
    dice = random.Random(seed)
    with Machine(cloud, dice) as machine, patch.dict(os.environ):
        story = Story(machine, dice)
        try:
            yield story
        except Exception as error:
            error.add_note(f"{cloud}, seed {seed}:\n  " + "\n  ".join(story.log))
            raise


def _vacates_a_mark(change):
    """Whether a change deletes, sets aside or renames a volume, leaving its mark to any copy."""
    return change.address.kind == "volume" and (change.removes or "renamed" in change.reason)


def _clears_protection(node):
    return "protect" in node.settings.model_fields_set and not node.settings.protect


class Story:
    def __init__(self, machine, dice):
        self.machine, self.dice, self.cloud = machine, dice, machine.cloud
        self.log, self.tally = [], Counter()
        self.past = Past(theirs={*self.cloud.look().ids()})
        self.guests, self.identity = Guests(machine), Identity()
        self.inside = Inside(machine, self.guests)
        self.others = Others(machine, self.past)
        self.secrets, self.snapshots, self.flags, self.roughness = [], [], {}, 0
        self.last_files = {}  # By node, the last accepted file that had it.
        self.is_renamed = False  # Whether fleetform knows the group db as pg.
        self.midway = {}  # Moves for the next run, by the number of writes that come before them.
        self.file = edits.first_file(machine.cloud_name, self.cloud.head, dice)
        gated = [name for name, group in self.file["groups"].items() if "rollout" in group]
        self.log.append(f"first file: gates on {gated}, balancers {[*self.file['load_balancers']]}")
        self.rotate()
        self.accepted = self.file  # The last file whose apply was not refused.
        self.accepted_whole = self.file  # The same, without --target and --limit.

    def improvise(self, steps=5):
        dice = self.dice
        moves = [self.edit] * 12 + [self.meddle] * 5 + [self.scale, self.remove, self.reorder]
        moves += [self.rename_group, self.rotate, self.replace, self.narrow, self.limit_effect]
        moves += [self.own_network, self.reboot, self.heal, self.snapshot, self.restore]
        moves += [self.rename_with_was, self.rename_group_with_was]
        moves += [lambda: self.edit([dice.choice(["image", "flavor", "metadata"])])] * 3
        moves += [self.edit_named_nodes, self.edit_named_nodes, self.share_a_pool, self.mistype]
        moves += [self.forget_an_overlay, self.add_a_flag, self.break_a_roll, self.break_a_roll]
        moves += [self.sicken, self.know_the_cluster, self.know_the_cluster]
        self.roughness = 0.5
        self.apply(rough=dice.random() < self.roughness)
        for _ in range(steps):
            for _ in range(dice.randint(1, 5)):
                dice.choice(moves)()
            self.apply(rough=dice.random() < self.roughness)
        self.apply(rough=False)
        self.destroy(rough=True)
        self.destroy(rough=False)

    def follow(self, script):
        self.dice = random.Random(0)  # The user's flags must not depend on the cloud's delays.
        self.apply(rough=False)
        for moves in script:
            for move in moves:
                move(self)
            self.apply(rough=False)
        self.destroy(rough=False)

    # Moves.

    def edit(self, names=None):
        for _ in range(10):
            if made := edits.edit(self.file, self.dice, names):
                file, fleet, (verb, setting, where) = made
                self.tally["edits"] += 1
                self.write(file, f"{verb} {setting} of {where}", fleet)
                return

    def write(self, file, why, fleet=None):
        try:
            fleet = fleet or fleetform.load(file)
            fleet.nodes()
        except fleetform.FleetError as error:
            self.hear(error)
            return
        self.log.append(f"{why}: {edits.difference(self.file, file)}")
        self.file, self.fleet, self.renamed_fleet = file, fleet, None
        before = self.cloud.look().ids()
        self.machine.sandbox.stock(fleet)
        self.past.theirs |= self.cloud.look().ids() - before

    def set(self, group, **settings):
        file = copy.deepcopy(self.file)
        file["groups"][group] |= settings
        self.write(file, "set")

    def forget(self, group, setting):
        file = copy.deepcopy(self.file)
        del file["groups"][group][setting]
        self.write(file, "forget")

    def withhold_consent(self):
        self.flags["allow_destroy"] = False

    def scale(self):
        self.set(self.dice.choice(sorted(self.file["groups"])), count=self.dice.randint(1, 3))

    def remove(self):
        node = self.dice.choice(list(self.fleet.nodes().values()))
        group = self.file["groups"].get(node.group, {})
        if group.get("count", 0) > 1:
            retired = [*group.get("retired", ()), node.number]
            self.set(node.group, retired=retired, count=group["count"] - 1)

    def reorder(self):
        groups = copy.deepcopy(dict(reversed(self.file["groups"].items())))
        for group in groups.values():
            group.get("zones", []).reverse()
        self.write(self.file | {"groups": groups}, "reorder")

    def rename_group(self):
        groups = copy.deepcopy(self.file["groups"])
        old, new = ("app", "web") if "app" in groups else ("web", "app")
        groups[new] = groups.pop(old)
        self.write(self.file | {"groups": groups}, "rename")

    def rename_with_was(self):
        file = copy.deepcopy(self.file)
        named = [file["load_balancers"], *(each.get("volumes") for each in file["groups"].values())]
        if named := list(filter(None, named)):
            entries = self.dice.choice(named)
            old = self.dice.choice(sorted(entries))
            entries[f"{old}x"] = entries.pop(old) | {"was": old}
            self.write(file, "rename with was")

    def rename_group_with_was(self):
        if self.is_renamed:
            return
        self.apply(rough=False)
        self.log.append("rename db to pg, with was")
        self.is_renamed = True
        if "dns_name" in json.dumps(self.file):  # A floating IP cannot change its own.
            self.identity.allow("floating_ip", self.fleet.targets(("db",)))
        if self.dice.random() < self.roughness:
            self.apply(rough=True)
        self.apply(rough=False)

    def serve(self, group, target_port, **settings):
        service = {"targets": [group], "port": 80, "target_port": target_port, **settings}
        gate = BALANCERS[self.machine.cloud_name] | {"services": {"www": service}}
        self.write(self.file | {"load_balancers": {"gate": gate}}, f"serve {service}")

    def share_a_pool(self):
        """Put all groups behind one service, often with one node each."""
        groups = sorted(self.file["groups"])
        for group in groups if self.dice.random() < 0.5 else ():
            self.set(group, count=1)
        if self.dice.random() < 0.5:  # And forget the balancer.
            self.set(groups[0], allow=[{"port": 22, "from": ["192.0.2.0/24"]}])
        self.serve(groups[0], 8080, targets=groups)

    def edit_named_nodes(self):
        cloud = self.file["cloud"]
        nodes = {name: edits.named_node(cloud) for name in ("left", "right")}
        if had := copy.deepcopy(self.file.get("nodes")):
            nodes = self.dice.choice([{}, had, had])
            for node in nodes.values():
                node["generation"] = node.get("generation", 0) + 1
        self.write(self.file | {"nodes": nodes}, "edit the named nodes")

    def mistype(self):
        """Drop a letter from a volume's name."""
        if volumes := self.file["groups"]["db"].get("volumes"):
            name = self.dice.choice(sorted(volumes))
            mistyped = {name[1:] if key == name else key: each for key, each in volumes.items()}
            self.set("db", volumes=mistyped)

    def forget_an_overlay(self):
        """Apply the file without the lines that production adds to it."""
        added = ("protect", "rollout", "allow", "metadata")
        self.write(edits.without(self.file, lambda key, _: key in added), "forget an overlay")

    def add_a_flag(self):
        if flag := self.dice.choice(
            ["skip_gates", "cancel_replace" * ("replace" not in self.flags)]
        ):
            self.flags[flag] = True

    def break_a_roll(self):
        """Stop a roll at its first node, so that the next moves meet an unfinished one."""
        name = self.dice.choice(sorted(self.file["groups"]))
        group = self.file["groups"][name]
        rollout = group.get("rollout", {}) | {"ready": NEVER, "healthy": "none", "timeout": "10s"}
        self.set(name, generation=group.get("generation", 0) + 1, rollout=rollout)
        self.run({"allow_destroy": True}, rough=False)
        self.dice.choice([self.narrow, self.reboot, self.restore, self.replace])()

    def know_the_cluster(self):
        self.set(self.dice.choice(sorted(self.file["groups"])), rollout=dict(CLUSTER))

    def sicken(self, node=None):
        """Break a node's service. The cloud sees nothing of that."""
        self.guests.look()
        self.guests.sick.add(node := node or self.dice.choice(list(self.fleet.nodes())))
        self.log.append(f"the service of {node} breaks")
        self.identity.rebuildable.add(node)  # By `heal`.
        self.others.obstacles.append(self.guests.sick.clear)

    def any_target(self, group):
        return self.dice.choice([group, *self.fleet.targets((group,))])

    def own_network(self):
        file = copy.deepcopy(self.file)
        file["networks"] = {"own": settings_of(file["cloud"])["networks.*"].values[0]}
        file["groups"]["db"]["nics"] = [{"network": "own"}]
        self.write(file, "move to a network of the fleet's own")

    def rotate(self):
        self.secrets.append(f"s3cret{len(self.secrets)}word")
        os.environ["SIMULATED_TOKEN"] = f"{self.secrets[-1]} &/"
        self.write(self.file, "rotate the secret")

    def replace(self):
        self.flags.pop("cancel_replace", None)
        self.flags["replace"] = [self.dice.choice(list(self.fleet.nodes()))]

    def narrow(self):
        node = self.dice.choice(list(self.fleet.nodes()))
        self.flags |= self.dice.choice([{"targets": [node]}, {"limit": 1}])

    def limit_effect(self, effect=None):
        self.flags["max_effect"] = effect or self.dice.choice(["none", "interrupts"])

    def command(self, *command, **flags):
        """Run a command beside `apply`. It may be refused or fail, but breaks no promise."""
        self.run({"command": command, **flags}, self.dice.random() < self.roughness)

    def reboot(self):
        names = [*self.file["groups"], *self.file.get("nodes", ())]
        self.command("plan_reboot", [self.any_target(self.dice.choice(sorted(names)))])

    def heal(self):
        self.meddle(self.dice.choice(["delete", "stop", *self.cloud.extra_moves]))
        self.command("plan_heal", allow_destroy=True)

    def snapshot(self):
        self.snapshots.append(f"s{len(self.snapshots)}")
        self.command("plan_snapshot", ["db"], name=self.snapshots[-1])

    def restore(self):
        if not self.snapshots:
            self.snapshot()
        self.identity.allow("volumes", self.fleet.targets(("db",)))
        self.command("plan_restore", [self.any_target("db")], self.dice.choice(self.snapshots))

    def meddle(self, name=None):
        name = name or self.dice.choice(self.others.moves)
        if server := self.others.move(name):
            self.log.append(f"somebody does {name} on {server.node}")
            self.tally["others' moves"] += 1
            if name in ("delete", "fail"):
                self.identity.lose_server(self.fleet, server.node)
                self.past.protected.pop(server.node, None)
        return server

    # The user, who follows what each refusal advises.

    def apply(self, *, rough):
        flags, self.flags = self.flags, {}
        flags = {"allow_destroy": self.dice.random() < 0.5} | flags
        flags |= {"delete_data": True} if self.dice.random() < 0.15 else {}
        for _ in range(12):
            for name in ("replace", "targets"):
                if not {*flags.get(name, ())} <= self.fleet.nodes().keys():
                    del flags[name]
            refusal, failure = self.run(flags, rough)
            is_whole = not flags.keys() & {"targets", "limit"}
            if not (refusal or failure) and is_whole and not rough:
                self.check_converged()
                return
            if not (refusal or failure) and not is_whole and not rough:
                flags = {"allow_destroy": True}
            elif rough and (not refusal or "The cloud did not do as asked" in refusal):
                return
            elif not (self.heed(refusal, flags) if refusal else self.mend(flags)):
                assert rough or not failure, "calm: a run on a calm cloud must finish the job"
                assert rough, f"no way out: {refusal}"
                return
        assert rough, "no way out: the advice goes round in circles"

    def heed(self, refusal, flags):
        """Do one thing that may lift a refusal. Returns whether there was any left."""
        can_undo = self.file != self.accepted
        if "--max-effect" in refusal:
            del flags["max_effect"]
        elif "at a prompt" in refusal and not flags.get("reviewed"):
            flags["reviewed"] = True
        elif "--allow-destroy" in refusal and not flags["allow_destroy"]:
            flags["allow_destroy"] = True
        elif "Nothing tells when" in refusal:
            self.add_checks(flags)
        elif "--delete-data" in refusal and not flags.get("delete_data"):
            flags["delete_data"] = True
        elif "Detach that" in refusal and self.others.detach_theirs():
            self.log.append("the others detach their disks")
        elif "--replace" in refusal and self.dice.random() < 0.3 and not flags.get("replace"):
            flags["replace"] = list(self.fleet.nodes())
            flags.pop("cancel_replace", None)
        elif flags.keys() & {"targets", "limit", "replace"}:
            for name in ("targets", "limit", "replace"):
                flags.pop(name, None)
        elif self.others.obstacles and (not can_undo or self.dice.random() < 0.5):
            self.give_way()
        elif (
            PROTECTED.search(refusal)
            and flags.get("delete_data")
            and self.file == edits.unprotected(self.file)
        ):
            del flags["delete_data"]  # `protect: false` is to be applied by itself.
        elif can_undo:
            self.write(self.accepted, "undo")
        elif PROTECTED.search(refusal) and self.file != edits.unprotected(self.file):
            self.write(edits.unprotected(self.file), "clear protect")
            self.accepted = self.file
        elif "--cancel-replace" in refusal and not flags.get("cancel_replace"):
            flags["cancel_replace"] = True
        elif self.accepted_whole and self.file != self.accepted_whole:
            self.accepted, self.accepted_whole = self.accepted_whole, None
        else:
            return self.mend(flags)
        return True

    def add_checks(self, flags):
        file = copy.deepcopy(self.file)
        for settings in (*file["groups"].values(), *file.get("nodes", {}).values()):
            if "volumes" in json.dumps(settings):
                settings["rollout"] = {"ready": "true"} | settings.get("rollout", {})
        if file == self.file or self.dice.random() < 0.2:  # The volumes have left the file.
            flags["skip_gates"] = True
        else:
            self.write(file, "add checks")

    def mend(self, flags):
        """Remove one reason for which a run may fail on a calm cloud, if there is any."""
        workable = edits.without(self.file, lambda _, value: value in UNWORKABLE)
        if self.others.obstacles:
            self.give_way()
        elif flags.pop("targets", None) or flags.pop("limit", None):
            pass  # A node outside them may be down, which holds a roll back.
        elif workable != self.file and not flags.get("skip_gates") and self.dice.random() < 0.2:
            flags["skip_gates"] = True
        elif workable != self.file:
            self.write(edits.without(workable, lambda key, _: key in ("check_new", "soak")), "mend")
            self.accepted = self.file
        else:
            return False
        return True

    def give_way(self):
        self.log.append("the others undo their locks, snapshots and copies")
        self.others.give_way()

    def destroy(self, *, rough):
        flags = {"destroy": True, "delete_data": True, "allow_destroy": True}
        if not rough:
            self.give_way()
        refusal, failure = self.run(flags, rough)
        for _ in range(3):
            if PROTECTED.search(refusal) and not rough:
                gone = re.search(r"([\w-]+)/.* is protected\n.*\n *Put the node back", refusal)
                file = self.last_files[renaming.undone(gone[1])] if gone else self.file
                self.write(edits.unprotected(file), "clear protect")
                self.accepted = self.file
                self.apply(rough=False)
                refusal, failure = self.run(flags, rough)
        if not rough:
            assert not (refusal or failure), f"no way out: {refusal or failure}"
            assert not (left := self.cloud.look().ids() - self.past.theirs), f"orphans: {left}"

    # Runs, and what holds after them.

    def run(self, flags, rough):
        """Plan and apply once. Returns the refusal and the failure, in words."""
        self.set_weather(rough)
        self.log[-1] += "".join(f" {name}={value}" for name, value in flags.items() if value)
        machine, refusal, failure = self.machine, "", ""
        witness = Witness(self.guests, self.past, self.fleet, flags)

        def before_write():
            if move := self.midway.pop(witness.writes, None):
                move()
            witness.before_write()

        machine.before_write, machine.after_write = before_write, witness.after_write
        intent = {name: value for name, value in flags.items() if name not in CONSENTS}
        intent = renaming.renamed(intent) if self.is_renamed else intent
        consents = {name: value for name, value in flags.items() if name in CONSENTS}
        said, self.events = [], []
        try:
            with self.connect() as connection:

                def show(plan):
                    witness.plans.append(document := connection.document(plan))
                    said.extend([json.dumps(document), plan_markdown(document)])
                    nodes = (c.address.node for c in plan.changes if _vacates_a_mark(c))
                    self.others.losing_data = set(map(renaming.undone, nodes))

                method, *arguments = intent.pop("command", ["plan"])
                show(plan := getattr(connection, method)(*arguments, **intent))
                outcome = connection.apply(
                    plan, lock_timeout=300, on_replan=show, listener=self.events.append, **consents
                )
            if not outcome.ok:
                failure = "; ".join(f"{e.verb} {e.address}: {e.message}" for e in outcome.failed)
                failure = failure or "interrupted"
        except fleetform.FleetError as error:
            refusal = str(error)
            assert witness.plans or not witness.writes, "a plan wrote to the cloud"
        self.log += [f"  {' '.join(each.split())}" for each in (refusal, failure) if each]
        self.tally.update(
            runs=1,
            writes=witness.writes,
            kills=machine.dead,
            refusals=bool(refusal),
            failures=bool(failure and not machine.dead),
        )
        self.calm_down()
        self.hear(*said, *self.events, refusal, failure)
        assert "unexpected" not in failure, f"crash: {failure}"
        broken = witness.verdict(is_calm=not rough, is_ok=not (refusal or failure))
        assert not broken, "; ".join(dict.fromkeys(broken))
        if witness.writes or not refusal:
            self.took_effect(flags, witness.nodes)
            self.check_what_must_last(flags)
        return refusal, failure

    def took_effect(self, flags, nodes):
        self.identity.expect(self.fleet, flags)
        if "command" in flags:
            return
        self.accepted = self.file
        self.last_files |= dict.fromkeys(nodes, self.file)
        if not flags.keys() & {"targets", "limit"}:
            self.accepted_whole = self.file
        for key, node in nodes.items():
            if _clears_protection(node):
                self.past.protected.pop(key, None)

    def set_weather(self, rough):
        machine, dice, settings = self.machine, self.dice, self.machine.sandbox.settings
        machine.now += dice.choice([0.1, 3, 200] if rough else [10, 200])
        if rough:
            machine.writes_left = dice.randint(0, 40) if dice.random() < 0.7 else None
            settings.fault_rate = dice.choice([0, 0.03, 0.1])
            settings.listing_lag = dice.choice([0, 0, 2])
            if dice.random() < 0.1:
                self.midway[dice.randint(1, 6)] = lambda: self.meddle("copy")
            if dice.random() < 0.15:
                settings.failing_boots = {
                    dice.choice([n.name for n in self.fleet.nodes().values()])
                }
        weather = (
            f"kill={machine.writes_left} faults={settings.fault_rate} "
            f"lag={settings.listing_lag} failing={settings.failing_boots or ''}"
        )
        self.log.append(f"run, {weather if rough else 'calm'}")

    def calm_down(self):
        machine, settings = self.machine, self.machine.sandbox.settings
        settings.fault_rate, settings.listing_lag, settings.failing_boots = 0, 0, set()
        machine.writes_left, machine.dead, self.midway = None, False, {}
        self.others.losing_data = set()

    def hear(self, *outputs):
        """No output holds a secret, present or past, in a form that a template can give it."""
        text = "\n".join(map(str, outputs)).lower()
        for secret in self.secrets:
            for form in (secret, secret[::-1], base64.b64encode(secret[:9].encode()).decode()):
                assert form.lower() not in text, f"secret: {text[text.find(form) - 99 :][:199]}"

    def check_what_must_last(self, flags):
        sight = self.cloud.look()
        self.identity.check(self.fleet, sight, self.past.theirs, flags.get("destroy"))
        assert self.past.theirs <= sight.ids(), f"theirs: {self.past.theirs - sight.ids()} is gone"
        for server in sight.servers.values():
            assert server.id not in self.others.annotated or "theirs" in server.metadata

    def check_converged(self):
        with self.connect() as colleague:
            document = colleague.document(plan := colleague.plan())
            assert document["changes"] == [], f"unfinished: {document['changes']}"
            assert not (stale := self.inside.stale(plan)), f"stale: {stale}"
            if "token" in json.dumps(self.file["groups"]).lower():
                self.hear(colleague.outputs(), colleague.status())
        sight, nodes, past = self.cloud.look(), self.fleet.nodes(), self.past
        servers = sight.nodes()
        assert sorted(s.node for s in sight.servers.values()) == sorted(nodes)
        for key, node in nodes.items():
            server, settings = servers[key], node.settings
            assert server.state == (UP if should_run(node) else OFF), f"{key} is {server.state}"
            assert server.flavor == settings.flavor or "flavor" in settings.ignore_changes
        self.check_counts(sight, plan)
        closed = list(self.cloud.shut_out(self.fleet))
        assert not closed, f"firewall: {closed} cannot be reached"
        self.identity.converged(self.fleet)
        self.identity.check(self.fleet, sight, past.theirs, False)
        past.protected = {
            key: servers[key].id
            for key, node in nodes.items()
            if node.settings.protect or (key in past.protected and not _clears_protection(node))
        }
        past.whole = servers
        past.built &= nodes.keys()
        past.listeners |= sight.things["listeners"]
        past.addresses = dict.fromkeys(sight.things["addresses"], "") | past.addresses

    def check_counts(self, sight, plan):
        """There is no duplicate and no orphan."""
        nodes = self.fleet.nodes().values()
        expected = Counter(self.cloud.expected_counts(self.fleet, nodes))
        for found in plan.retained:
            expected["addresses"] += bool(found.ips)
            expected["disks"] += found.id in sight.things["disks"] - self.past.theirs
        ignored = {name for node in nodes for name in node.settings.ignore_changes}
        for sort, setting in {
            "disks": "volumes",
            "nics": "nics",
            "addresses": "floating_ip",
        }.items():
            if setting in ignored:
                del expected[sort]
        counts = {sort: len(sight.things[sort] - self.past.theirs) for sort in expected}
        assert counts == dict(expected), f"counts: {counts}, and not {dict(expected)}"

    def connect(self):
        if self.is_renamed and not self.renamed_fleet:
            self.renamed_fleet = fleetform.load(renaming.renamed_file(self.file))
        return fleetform.Connection(self.renamed_fleet or self.fleet, sandbox="http://simulated")
