"""Adding, removing or reordering nodes plans no change for any other node."""

import random

import pytest

pytestmark = pytest.mark.direct


def random_edit(site, dice):
    groups, named = site.file["groups"], site.file["nodes"]
    name = dice.choice(sorted(groups))
    group = groups[name]
    match dice.choice(["scale", "remove", "add group", "add node", "drop node", "reorder"]):
        case "scale":
            group["count"] = dice.randint(0, 6)
        case "remove" if group["count"]:
            numbers = [n for n in range(1, 20) if n not in group.setdefault("retired", [])]
            group["retired"].append(dice.choice(numbers[: group["count"]]))
            group["count"] -= 1
        case "add group":
            groups[dice.choice(["aaa", "zzz"])] = {"count": 2}
        case "add node":
            named[dice.choice(["alpha", "omega"])] = {}
        case "drop node" if named:
            del named[dice.choice(sorted(named))]
        case "reorder":
            for parent in (groups, named):
                items = dice.sample(list(parent.items()), len(parent))
                parent.clear()
                parent.update(items)
            dice.shuffle(group.get("zones", []))
            dice.shuffle(site.file["load_balancers"]["gate"]["per_node"]["ssh"]["targets"])


@pytest.mark.parametrize("seed", range(2))
def test_only_the_nodes_that_come_or_go_are_in_the_plan(sandbox_site, seed):
    site, backend, dice = sandbox_site, sandbox_site.backend, random.Random(seed)
    site.file |= {"id": "x1", "nodes": {"bastion": {"floating_ip": backend.floating_ip}}}
    site.defaults["zone"] = backend.zones[0]
    site.group("app", count=3, zones=list(backend.zones), allow=[{"port": 80, "from": ["db"]}])
    site.group("db", count=2, volumes={"data": {"size": 10}}, server_group=backend.server_group)
    site.file["load_balancers"] = {
        "gate": backend.balancer
        | {
            "per_node": {"ssh": {"targets": ["app", "db"], "first_port": 2200, "target_port": 22}},
            "services": {"web": {"targets": ["app"], "port": 80}},
        }
    }
    site.converge()
    applied = set(site.load().nodes())

    for step in range(1, 21):
        random_edit(site, dice)
        nodes = set(site.load().nodes())
        touched = {change.address.node for change in site.plan().changes} - {""}
        assert touched == nodes ^ applied, site.file
        if step % 7 == 0:
            site.converge()
            applied = nodes
