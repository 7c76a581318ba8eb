"""Balancers come in with their servers, keep serving, and follow the nodes from then on."""

import json

import pytest

from tests.terraform.test_marks import CLOUDS

pytestmark = pytest.mark.direct

FOUND = ("-f", "found.yaml")


def rebuild(desk, node):
    """A listing does not show whether a server has user data, so the file must waive that."""
    (desk.folder / "meant.yaml").write_text("defaults: {verbatim: [omissions]}")
    desk.run("apply", "--yes", "--allow-destroy", "--replace", node, *FOUND, "-f", "meant.yaml")


def adopt(desk, pattern):
    head = (f"--{key}={value}" for key, value in desk.backend.head.items())
    where = ["--cloud", desk.backend.cloud, *head, "--name", "demo"]
    return desk.run("adopt", "--from-cloud", *where, "--match", pattern, "--yes", *FOUND)


def pending(desk):
    return json.loads(desk.run("plan", "--json", *FOUND).out)["changes"]


def released(desk, **entries):
    site = desk.site
    site.file["id"] = "earlier"
    site.group("app", count=2)
    site.file["load_balancers"] = {"front": desk.backend.balancer | entries}
    site.converge()
    desk.run("release", "--yes")


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_balancer_is_adopted_and_follows_its_nodes(desk_on, cloud):
    desk = desk_on(cloud)
    site, backend = desk.site, desk.backend
    released(
        desk,
        services={"web": {"targets": ["app"], "port": 80, "health": {"http": "/up"}}},
        per_node={"ssh": {"targets": ["app"], "first_port": 2200, "target_port": 22}},
    )
    before, counts = backend.forwards("demo"), site.resource_counts()

    adopt(desk, "demo-app-*")

    assert (backend.forwards("demo"), site.resource_counts()) == (before, counts)
    made = {each["kind"] for each in pending(desk) if each["action"] != "update"}
    assert made <= {"security_group", "firewall", "private_ip"}
    desk.run("apply", "--yes", "--max-effect", "none", *FOUND)
    desk.unprotect("found.yaml")
    desk.run("scale", "app", 3, *FOUND)
    rebuild(desk, "app-1")
    assert pending(desk) == []
    ips = {node: server.ips[0] for node, server in site.servers().items()}
    assert backend.forwards("demo") == {
        80: {(ip, 80) for ip in ips.values()},
        **{2199 + n: {(ips[f"app-{n}"], 22)} for n in (1, 2, 3)},
    }
    desk.run("destroy", "--yes", "--delete-data", *FOUND)
    # What stays are the firewalls and internal addresses from before the release.
    stay = {"security_groups", "rules", "firewalls", "addresses"}
    assert site.resource_counts().keys() <= stay and site.resource_counts()["addresses"] <= 2


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_balancer_that_serves_other_servers_too_is_left_and_named(desk_on, cloud):
    desk = desk_on(cloud)
    released(desk, services={"web": {"targets": ["app"], "port": 80}})
    before = desk.backend.forwards("demo")

    assert "is not adopted: the" in adopt(desk, "demo-app-1").said

    assert "load_balancers" not in (desk.folder / "found.yaml").read_text()
    assert desk.backend.forwards("demo") == before


def test_an_aws_pool_of_instances_follows_a_rebuild_and_no_port_is_opened(desk_on):
    desk = desk_on("aws")
    site, elb, ec2 = desk.site, desk.backend.elb, desk.backend.ec2
    site.group("app", count=2)
    site.converge()
    desk.run("release", "--yes")
    ids = [server.id for server in site.servers().values()]
    doc = ec2.describe_instances(InstanceIds=ids[:1])["Reservations"][0]["Instances"][0]
    [balancer] = elb.create_load_balancer(
        Name="old", Type="network", Scheme="internal", Subnets=[doc["SubnetId"]]
    )["LoadBalancers"]
    [pool] = elb.create_target_group(
        Name="old", Protocol="TCP", Port=5432, VpcId=doc["VpcId"], TargetType="instance"
    )["TargetGroups"]
    arn = pool["TargetGroupArn"]
    elb.register_targets(TargetGroupArn=arn, Targets=[{"Id": id_, "Port": 5432} for id_ in ids])
    elb.create_listener(
        LoadBalancerArn=balancer["LoadBalancerArn"],
        Protocol="TCP",
        Port=5432,
        DefaultActions=[{"Type": "forward", "TargetGroupArn": arn}],
    )

    adopt(desk, "demo-app-*")
    desk.unprotect("found.yaml")
    rebuild(desk, "app-1")

    now = {server.id for server in site.servers().values()}
    targets = elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
    assert {each["Target"]["Id"] for each in targets} == now != set(ids)
    assert not elb.describe_load_balancers()["LoadBalancers"][0].get("SecurityGroups")
    assert not any(
        g["IpPermissions"]
        for g in ec2.describe_security_groups()["SecurityGroups"]
        if "demo" in g["GroupName"]
    )
    assert pending(desk) == []
    desk.run("export", "out", *FOUND)
    assert '"instance"' in desk.exported()
    text = (desk.folder / "found.yaml").read_text()
    (desk.folder / "found.yaml").write_text(text.replace("security_groups: []", "protect: false"))
    assert "cannot gain security groups" in desk.run("plan", *FOUND, status=1).said
