"""Network Load Balancers, read back with boto3."""

from itertools import count

import pytest

from fleetform import FleetError
from fleetform.clouds.aws.kinds.load_balancer import Balancers
from fleetform.engine.apply.start import start_run
from fleetform.engine.calls import Fence
from fleetform.model.address import Address
from tests.support.crash import crashing

pytestmark = pytest.mark.direct


@pytest.fixture
def gateway(site):
    site.group("app", count=2, zones=list(site.backend.zones))
    site.file["load_balancers"] = {
        "gateway": {
            "subnet": "front",
            "per_node": {"ssh": {"targets": "app", "first_port": 2200, "target_port": 22}},
            "services": {"api": {"targets": "app", "port": 6443}},
        }
    }
    return site.file["load_balancers"]["gateway"]


def balancer(site):
    [doc] = site.backend.elb.describe_load_balancers()["LoadBalancers"]
    return doc


def listener(site, port):
    return next(each for each in site.backend.listeners(balancer(site)) if each["Port"] == port)


def open_ports(site, ids):
    groups = site.backend.ec2.describe_security_groups(GroupIds=ids)["SecurityGroups"]
    return {
        (rule["FromPort"], rule["ToPort"], source.get("CidrIp") or source["GroupId"])
        for group in groups
        if group["GroupName"] != "default"
        for rule in group["IpPermissions"]
        for source in rule["IpRanges"] + rule["UserIdGroupPairs"]
    }


def test_each_node_has_a_port_that_stays_whatever_the_others_do(site, gateway):
    site.group("app", count=3)
    site.converge()
    one, two, three = (site.servers()[f"app-{n}"].ips[0] for n in (1, 2, 3))
    ssh = {2200: {(one, 22)}, 2201: {(two, 22)}, 2202: {(three, 22)}}
    assert site.backend.forwards("demo") == ssh | {6443: {(ip, 6443) for ip in (one, two, three)}}
    outputs = site.outputs()
    assert outputs["load_balancers"]["gateway"]["address"] == balancer(site)["DNSName"]
    assert outputs["nodes"]["app-3"]["lb_ports"] == {"gateway/ssh": 2202}
    assert (balancer(site)["Scheme"], len(balancer(site)["AvailabilityZones"])) == ("internal", 2)

    site.group("app", count=2, retired=[2])
    assert {change.address.node for change in site.plan().changes} == {"app-2"}
    site.converge()
    del ssh[2201]
    assert site.backend.forwards("demo") == ssh | {6443: {(one, 6443), (three, 6443)}}

    gateway["floating_ip"] = True  # Another scheme takes another balancer.
    site.converge()
    assert balancer(site)["Scheme"] == "internet-facing"
    assert site.backend.forwards("demo") == ssh | {6443: {(one, 6443), (three, 6443)}}

    del site.file["load_balancers"]
    site.converge()
    assert set(site.resource_counts()) == {"servers", "nics", "volumes"}


def test_a_wide_range_does_not_open_a_service_that_allows_less(site, gateway):
    gateway["services"]["api"] |= {"allow": "10.0.0.0/8", "health": {"tcp": 9000}}
    site.converge()
    [guard] = balancer(site)["SecurityGroups"]
    anyone = "0.0.0.0/0"
    assert open_ports(site, [guard]) == {
        (2200, 6442, anyone),
        (6443, 6443, "10.0.0.0/8"),
        (6444, 65535, anyone),
    }
    groups = [
        group["GroupId"] for group in site.backend.instances()["demo-app-1"]["SecurityGroups"]
    ]
    assert open_ports(site, groups) == {(port, port, guard) for port in (22, 6443, 9000)}


def test_health_timeouts_and_target_ports_change_without_a_new_listener(site, gateway):
    elb = site.backend.elb
    site.converge()
    arn = listener(site, 6443)["ListenerArn"]

    def settings():
        pool = listener(site, 6443)["DefaultActions"][0]["TargetGroupArn"]
        [doc] = elb.describe_target_groups(TargetGroupArns=[pool])["TargetGroups"]
        [idle] = elb.describe_listener_attributes(ListenerArn=arn)["Attributes"]
        return doc["HealthCheckProtocol"], doc["HealthCheckPort"], idle["Value"]

    plain = dict(gateway["services"]["api"])
    health = {"http": "/ready", "port": 8080}
    gateway["services"]["api"] |= {"health": health, "idle_timeout": "1h", "target_port": 443}
    site.converge()
    assert settings() == ("HTTP", "8080", "3600")
    assert {port for _, port in site.backend.forwards("demo")[6443]} == {443}

    gateway["services"]["api"] = plain
    site.converge()
    assert settings() == ("TCP", "traffic-port", "350")


def test_udp_to_a_second_interface_from_an_address_that_we_hold(site, gateway):
    site.group("app", zones=[site.backend.zones[0]], nics=list(site.backend.nics))
    gateway["floating_ip"] = {"address": "198.51.100.9"}
    gateway["services"] = {"dns": {"targets": "app", "port": 53, "protocol": "udp", "nic": "back"}}
    site.converge()
    back = {node["private_ips"][1] for node in site.outputs()["nodes"].values()}
    assert site.backend.forwards("demo")[53] == {(ip, 53) for ip in back}
    assert listener(site, 53)["Protocol"] == "UDP"
    assert site.outputs()["load_balancers"]["gateway"]["address"] == "198.51.100.9"
    site.destroy()
    assert site.resource_counts() == {"floating_ips": 1}


def test_a_rolled_node_leaves_the_shared_pool_first_and_keeps_its_own_port(site, gateway, sent):
    site.converge()
    before = site.backend.forwards("demo")
    sent.clear()
    site.group("app", generation=1)
    site.converge()
    steps = ["DeregisterTargets", "TerminateInstances", "RunInstances", "RegisterTargets"]
    assert [action for action in sent if action in steps] == steps * 2
    assert site.backend.forwards("demo") == before


def test_a_listener_that_others_added_keeps_its_port(site, gateway):
    site.converge()
    actions = listener(site, 6443)["DefaultActions"]
    arn = balancer(site)["LoadBalancerArn"]
    site.backend.elb.create_listener(
        LoadBalancerArn=arn, Protocol="TCP", Port=2202, DefaultActions=actions
    )
    site.group("app", count=3)
    site.converge()
    assert site.outputs()["nodes"]["app-3"]["lb_ports"] == {"gateway/ssh": 2203}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda site, lb: site.group("app", count=50), "Split it into 2 balancers"),
        (lambda site, lb: lb.update(subnet="elsewhere"), "does not serve us-east-1b"),
        (lambda site, lb: lb.update(subnet=None, network="sandbox"), "has no subnet"),
        (lambda site, lb: lb["per_node"]["ssh"].update(idle_timeout="2h"), "60s to 100m"),
        (lambda site, lb: lb.update(floating_ip={"address": "192.0.2.1"}), "several subnets"),
    ],
)
def test_what_a_balancer_cannot_do_is_refused_before_any_write(site, gateway, edit, message):
    edit(site, gateway)
    with pytest.raises(FleetError, match=message):
        site.plan()


def test_runs_that_each_die_after_one_write_still_build_and_remove_a_balancer(site, gateway):
    site.group("app", count=1)
    site.converge()
    whole = site.resource_counts()
    site.destroy()
    for intent, resource_counts in (({}, whole), ({"destroy": True}, {})):
        for runs in count():
            assert runs < 40
            with crashing(1, "after", lease=False) as crash:
                outcome = site.try_apply(**intent)
            if not crash.happened:
                break
        assert outcome.ok and runs > 5 and site.resource_counts() == resource_counts


def test_a_balancer_is_not_deleted_from_under_a_listener_that_others_added(site, gateway):
    site.group("app", count=1)
    site.converge()
    elb, doc = site.backend.elb, balancer(site)
    [pool] = elb.create_target_group(Name="theirs", Protocol="TCP", Port=9, VpcId=doc["VpcId"])[
        "TargetGroups"
    ]
    with site.connect() as connection:
        seen = connection.plan().seen
        earlier = seen.live[Address("", "load_balancer", "gateway")]
        forward = [{"Type": "forward", "TargetGroupArn": pool["TargetGroupArn"]}]
        elb.create_listener(
            LoadBalancerArn=earlier.id, Protocol="TCP", Port=99, DefaultActions=forward
        )
        with pytest.raises(FleetError, match=r"others added \(port 99\)"):
            connection.perform(
                lambda driver: start_run(driver, seen, Fence()).get(Balancers).delete(earlier)
            )

    with pytest.raises(FleetError, match=r"others added \(port 99\)"):
        site.plan(destroy=True)
    elb.delete_listener(ListenerArn=listener(site, 99)["ListenerArn"])
    site.destroy()
    assert site.resource_counts() == {"pools": 1}
