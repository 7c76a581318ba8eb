"""While a pool's members move, one of them can be reached before and after every write."""

import pytest

from fleetform.sandbox.aws import account
from fleetform.sandbox.gcp.state import path_of
from tests.simulation.story import telling
from tests.support.direct.aws import REGION

CONSENT = {"allow_destroy": True, "delete_data": True}
BALANCERS = {"aws": {"subnet": "front"}, "gcp": {"floating_ip": True}}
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
    return [
        endpoint["port"]
        for group in groups
        for endpoint in group["_endpoints"]
        if any((tag, str(endpoint["port"])) in opened for tag in tags[endpoint["instance"]])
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


def serve(story, port):
    www = {"targets": ["app"], "port": 80, "target_port": port}
    gate = BALANCERS[story.machine.cloud_name] | {"services": {"www": www}}
    story.write(story.file | {"load_balancers": {"gate": gate}}, f"serve on {port}")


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
        serve(story, 80)
        story.apply(rough=False)

        story.set("app", zone="us-east1-c")
        seen = watched(story, flags)

        assert (min(map(len, seen)), seen[-1]) == (1, [80, 80])


@pytest.mark.parametrize("cloud", BALANCERS)
@pytest.mark.parametrize("edit", [{}, {"generation": 1}], ids=["alone", "in a roll"])
def test_a_pool_keeps_a_member_while_its_target_port_changes(cloud, edit, flags):
    with telling(cloud) as story:
        story.set("db", count=0)
        serve(story, 8000)
        story.apply(rough=False)

        serve(story, 8080)
        story.set("app", **edit)
        seen = watched(story, flags)

        assert (seen[0], min(map(len, seen)), seen[-1]) == ([8000, 8000], 1, [8080, 8080])
