"""Where AWS is less obliging than moto: refusals that pass, and those that must come early."""

from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.engine.apply import lease
from fleetform.sandbox import Fault


def app(site, number=1):
    return site.backend.instances()[f"demo-app-{number}"]


def state(site):
    return app(site)["State"]["Name"], app(site)["InstanceType"]


def test_what_could_not_start_is_refused_in_the_plan(site):
    site.group("app", count=1, flavor="t2.small", zone="us-east-1e")
    site.converge()
    site.stocks = False
    good = dict(site.file["groups"]["app"])
    for edit, message in (
        ({"flavor": "t4g.small"}, r"(?s)Cannot resize app-1.*is for x86_64.*--replace app-1"),
        ({"flavor": "t4g.small", "generation": 1}, "ami-0aaaaaaa cannot run on t4g.small"),
        ({"flavor": "t3.small"}, "us-east-1e does not offer t3.small"),
        ({"iam_instance_profile": "typo", "generation": 1}, "Unknown instance profile typo"),
        ({"volumes": {"d": {"snapshot": "snap-0123abcd"}}}, "Unknown snapshot"),
    ):
        site.file["groups"]["app"] = good | edit
        with pytest.raises(FleetError, match=message):
            site.plan()


def test_a_full_subnet_and_an_account_over_its_quota_cost_no_node(site, ec2):
    site.group("app", count=1)
    site.converge()
    before, site.stocks = app(site), False
    place = {"VpcId": before["VpcId"], "AvailabilityZone": "us-east-1a"}
    subnet = ec2.create_subnet(CidrBlock="10.0.200.0/28", **place)["Subnet"]["SubnetId"]
    for _ in range(11):
        ec2.create_network_interface(SubnetId=subnet)
    site.group("app", nics=[{"subnet": subnet}])
    with pytest.raises(FleetError, match=f"too few free addresses in {subnet}"):
        site.plan()

    site.group("app", nics=[{"subnet": "front"}], generation=1)
    site.sandbox.settings.quotas = {"vcpus": 1}
    with pytest.raises(FleetError, match="vcpus: needs"):
        site.try_apply()
    assert app(site)["InstanceId"] == before["InstanceId"]


def test_a_dry_run_keeps_a_node_whose_successor_would_be_refused(site):
    site.group("app", count=1)
    site.converge()
    before, site.stocks = app(site)["InstanceId"], False
    site.group("app", iam_instance_profile="typo", generation=1)
    site.sandbox.inject(Fault("error", status=403, body="GetInstanceProfile", times=None))
    assert "instance profiles exist was not checked" in site.plan().notes[0]

    [failure] = site.try_apply().failed
    assert "it was kept" in failure.message and "Invalid IAM Instance Profile" in failure.message
    assert (app(site)["InstanceId"], app(site)["State"]["Name"]) == (before, "running")


def test_protection_that_others_set_refuses_the_plan_before_anything_goes(site, ec2):
    site.group("app", count=2, floating_ip=True)
    site.converge()
    id_ = app(site, 2)["InstanceId"]
    ec2.modify_instance_attribute(InstanceId=id_, DisableApiTermination={"Value": True})
    assert site.changes() == {}

    site.group("app", count=1)
    with pytest.raises(FleetError, match=rf"(?s)app-2/server.*termination protection.*{id_}"):
        site.try_apply()
    assert site.servers()["app-2"].floating_ips

    ec2.modify_instance_attribute(InstanceId=id_, DisableApiStop={"Value": True})
    site.group("app", count=2, flavor=site.backend.flavors[1])
    with pytest.raises(FleetError, match="app-2/server has EC2's stop protection"):
        site.plan()


def test_an_image_by_name_suits_the_flavor_and_may_be_deprecated(site, ec2):
    image = {"name": "base-*", "owner": "self"}
    site.group("app", count=1, image=image)
    site.load()
    site.group("arm", count=1, image=image, flavor="t4g.small")
    site.converge()
    assert [doc["Architecture"] for _, doc in sorted(site.backend.instances().items())] == [
        "x86_64",
        "arm64",
    ]

    def chosen():
        [change] = site.plan(replace=["app-1"]).changes
        return change.desired.image.id

    older = app(site)["ImageId"]
    newer = ec2.create_image(InstanceId=app(site)["InstanceId"], Name="base-2")["ImageId"]
    assert chosen() == newer
    ec2.enable_image_deprecation(ImageId=newer, DeprecateAt="2020-01-01T00:00:00Z")
    assert chosen() == older
    ec2.enable_image_deprecation(ImageId=older, DeprecateAt="2020-01-01T00:00:00Z")
    assert chosen() == newer


def test_an_image_of_a_node_does_not_take_its_volumes_devices(site, ec2):
    site.group("app", count=1, volumes={"data": {"size": 5}})
    site.converge()
    data = site.servers()["app-1"].volumes
    image = ec2.create_image(InstanceId=app(site)["InstanceId"], Name="clone")["ImageId"]

    site.group("app", count=2, image=image)
    site.converge()
    assert site.servers()["app-1"].volumes == data
    assert [
        sorted(d["DeviceName"] for d in app(site, n)["BlockDeviceMappings"]) for n in (1, 2)
    ] == [
        ["/dev/sda1", "/dev/sdf"],
        ["/dev/sda1", "/dev/sdf", "/dev/sdg"],
    ]


def test_a_shortage_is_waited_out_and_a_resize_falls_back(site, sent, caplog):
    site.sandbox.settings.variant = "scarce-capacity"
    site.group("app", count=1)
    site.converge()
    assert sent.count("RunInstances") == 2 and "short of capacity" in caplog.text

    site.sandbox.settings.quotas = {"capacity t3.xlarge": 0}
    site.group("app", flavor="t3.xlarge")
    [failure] = site.try_apply().failed
    assert "runs as t3.small again" in failure.message and "asked again for" in failure.message
    assert state(site) == ("running", "t3.small")


def test_a_start_after_a_resize_and_a_busy_interface_are_asked_again(site, sent):
    site.group("app", count=1)
    site.converge()
    site.sandbox.settings.variant = "late-listings"
    site.timing = replace(site.timing, settle=0.3)
    site.group("app", flavor="t3.xlarge")
    site.apply()
    assert state(site) == ("running", "t3.xlarge") and sent.count("StartInstances") == 2

    site.destroy()
    assert not site.resource_counts() and sent.count("DeleteNetworkInterface") == 2


def test_a_start_that_falls_back_to_stopped_fails_with_the_reason(site):
    site.group("app", count=1, power_state="stopped")
    site.converge()
    site.sandbox.settings.failing_boots.add("demo-app-1")
    site.group("app", power_state="running")
    [failure] = site.try_apply().failed
    assert "did not start, and is stopped: Server.InternalError" in failure.message


def test_a_balancer_changes_subnet_within_a_zone(site, sent):
    def balancer():
        [doc] = site.backend.elb.describe_load_balancers()["LoadBalancers"]
        return doc["LoadBalancerArn"], {zone["SubnetId"] for zone in doc["AvailabilityZones"]}

    site.group("app", count=1, zones=list(site.backend.zones), nics=list(site.backend.nics))
    lb = {"subnet": "front", "services": {"web": {"targets": "app", "port": 80, "nic": "front"}}}
    site.file["load_balancers"] = {"lb": lb}
    site.converge()
    arn, front = balancer()

    lb["subnet"] = "back"
    site.converge()
    back = balancer()[1]
    assert balancer()[0] == arn and len(back - front) == 2 and sent.count("SetSubnets") == 4

    nics = app(site)["NetworkInterfaces"]
    [lb["subnet"]] = back & {nic["SubnetId"] for nic in nics}
    site.converge()
    [lb["subnet"]] = front & {nic["SubnetId"] for nic in nics}
    assert site.changes()["load_balancer/lb"] == "replace"
    site.converge()
    assert balancer()[1] == {lb["subnet"]}


def test_a_roll_waits_until_the_pool_trusts_each_node_but_a_first_apply_does_not(site, sent):
    site.sandbox.settings.health_time = 3600
    site.group("app", count=2, rollout={"timeout": 1})
    services = {"web": {"targets": "app", "port": 80}}
    site.file["load_balancers"] = {"lb": {"subnet": "front", "services": services}}
    site.converge()

    site.group("app", generation=1)
    [failure] = site.try_apply().failed
    assert "be healthy in its pool" in failure.message and sent.count("TerminateInstances") == 1

    site.sandbox.settings.health_time = 0.2
    site.group("app", rollout={"timeout": 60})
    site.converge()


def test_limits_on_rules_groups_and_targets_are_seen_in_the_plan(site):
    site.group("app", count=1, allow=[{"port": n, "from": "10.0.0.0/8"} for n in range(1, 62)])
    with pytest.raises(FleetError, match="It would have 61, and the account allows 60"):
        site.plan()
    site.sandbox.settings.quotas = {"rules per group": 100}
    assert site.plan().is_new

    site.group("app", security_groups=list("abcde"))
    with pytest.raises(FleetError, match="Too many security groups for app-1/nic/front"):
        site.plan()

    site.group("app", count=21, allow=[], security_groups=None)
    services = {f"s{port}": {"targets": "app", "port": port} for port in range(1, 25)}
    site.file["load_balancers"] = {"lb": {"subnet": "front", "services": services}}
    with pytest.raises(FleetError, match=r"(?s)Too many targets for lb.*504"):
        site.plan()


def test_the_lease_outlasts_a_listing_that_misses_it(site, monkeypatch):
    site.group("app", count=0)
    site.timing = replace(site.timing, settle=0.4)

    async def story(driver):
        locks, fetch = driver.locks, driver.locks.fetch
        answers = []

        async def unreliable():
            return answers.pop() if answers else await fetch()

        monkeypatch.setattr(locks, "fetch", unreliable)
        async with lease.held(driver, 0, print):
            [record] = await fetch()
            answers.append([])
            await locks.rewrite(record, record.mark)  # A renewal, which would raise.
            answers.append([])
        assert await fetch() == []

        answers[:] = [[record]]  # Freed, but still listed.
        async with lease.held(driver, 0, print):
            assert len(await fetch()) == 1

    with site.connect() as connection:
        connection.perform(story)


def test_a_lease_that_is_not_permitted_says_what_it_needs(site):
    site.group("app", count=1)
    site.sandbox.inject(Fault("error", status=403, body="ImportKeyPair"))
    with pytest.raises(FleetError, match="The lease is a key pair"):
        site.try_apply()
