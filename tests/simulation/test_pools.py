"""While a pool's members move, one of them can be reached before and after every write."""

import pytest

from fleetform.sandbox.aws import account
from fleetform.sandbox.gcp.state import path_of
from tests.simulation.story import telling
from tests.simulation.values import CONSENT
from tests.support.direct.aws import REGION

pytestmark = pytest.mark.parametrize("flags", [{}, {"limit": 1}], ids=["whole", "canary"])


def reachable_on_google(sandbox):
    store = sandbox.store
    [service] = store.scan("backendServices")
    used = {path_of(each["group"]) for each in service["backends"]}
    groups = [g for g in store.scan("networkEndpointGroups") if path_of(g["selfLink"]) in used]
    tags = {doc["name"]: doc["tags"].get("items", []) for doc in store.scan("instances")}
    opened = {
        (tag, rule["allowed"][0]["ports"][0])
        for rule in store.scan("firewalls")
        for tag in rule["targetTags"]
    }
    checks = {path_of(doc["selfLink"]): doc for doc in store.scan("healthChecks")}
    checked = checks[path_of(service["healthChecks"][0])]["tcpHealthCheck"].get("port")
    return [
        endpoint["port"]
        for group in groups
        for endpoint in group["_endpoints"]
        if all(
            any((tag, str(port)) in opened for tag in tags[endpoint["instance"]])
            for port in (endpoint["port"], checked or endpoint["port"])
        )
    ]


def reachable_on_aws(sandbox):
    with sandbox.app._account.mounted():
        ec2 = sandbox.app._account.region(REGION)
        [(arn, pool)] = account.elbv2_backends[account.ID][REGION].target_groups.items()
        opened = {
            (nic.private_ip_address, int(rule.from_port))
            for nic in ec2.enis.values()
            for group in nic.group_set
            for rule in group.ingress_rules
            if rule.from_port
        }
        targets = [(ip, int(each["Port"])) for ip, each in pool.targets.items()]
        return [p for ip, p in targets if (ip, p) in opened and (arn, ip) not in ec2.draining]


def watched(story, flags):
    """Apply with these flags and then in full. Return the ports that took traffic at each write."""
    reachable = {"aws": reachable_on_aws, "gcp": reachable_on_google}[story.machine.cloud_name]
    seen = []

    def look():
        seen.append(reachable(story.machine.sandbox))

    for each in (flags, {}):
        story.midway = dict.fromkeys(range(99), look)
        assert story.run(CONSENT | each, rough=False) == ("", "")
        look()
    story.check_converged()
    return seen


def test_a_pool_keeps_a_member_while_its_nodes_move_to_another_zone(flags):
    with telling("gcp") as story:
        story.set("db", count=0)
        story.serve("app", 80)
        story.apply(rough=False)

        story.set("app", zone="us-east1-c")
        seen = watched(story, flags)

        assert (min(map(len, seen)), seen[-1]) == (1, [80, 80])


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
@pytest.mark.parametrize("edit", [{}, {"generation": 1}], ids=["alone", "in a roll"])
def test_a_pool_keeps_a_member_while_its_target_port_changes(cloud, edit, flags):
    with telling(cloud) as story:
        story.set("db", count=0)
        story.serve("app", 8000)
        story.apply(rough=False)

        story.serve("app", 8080)
        story.set("app", **edit)
        seen = watched(story, flags)

        assert (seen[0], min(map(len, seen)), seen[-1]) == ([8000, 8000], 1, [8080, 8080])


@pytest.mark.parametrize(
    ("port", "edit"), [(8080, {}), (8000, {"generation": 1})], ids=["target port", "roll"]
)
def test_google_does_not_check_a_port_that_waiting_nodes_keep_closed(port, edit, flags):
    with telling("gcp") as story:
        story.set("db", count=0)
        story.serve("app", 8000, health={"tcp": True, "port": 9000})
        story.apply(rough=False)
        before, file = story.cloud.look(), story.file

        story.serve("app", port, health={"tcp": True, "port": 9001})
        story.set("app", **edit)
        refusal, _ = story.run(CONSENT | flags, rough=False)

        assert "app-2 would fail the health check of gate/www" in refusal
        assert story.cloud.look() == before

        story.write(file, "undo")
        story.serve("app", 8000, health={"tcp": True, "port": 9001})
        assert watched(story, flags)[-1] == [8000, 8000]
        story.serve("app", port, health={"tcp": True, "port": 9001})
        story.set("app", **edit)
        assert min(map(len, watched(story, flags))) == 1
