"""No edit takes a group down, or loses something, by surprise."""

import pytest

from fleetform import FleetError
from fleetform.sandbox import Fault
from tests.scenarios.test_consent import refused
from tests.scenarios.test_crashes import limp

pytestmark = pytest.mark.direct

DATA = {"data": {"size": 10}}


def pooled(site, group):
    service = {"port": 80, "target_port": 8080, "targets": [group]}
    site.file["load_balancers"] = {"front": {**site.backend.balancer, "services": {"web": service}}}


def test_a_mistyped_volume_is_refused_if_protected_and_otherwise_stops_at_the_first_gate(site):
    site.group("db", count=2, zone=site.backend.zones[0], volumes=DATA, protect=True)
    site.converge()
    old = site.servers()

    site.group("db", volumes={"dtaa": {"size": 10}})
    refused(site, "db-1/server is protected.*detach a data volume")
    site.group(
        "db",
        volumes=DATA,
        protect=False,
        rollout={"healthy": "none", "ready": "false", "timeout": "0.1s"},
    )
    site.converge(max_effect="none")
    site.group("db", volumes={"dtaa": {"size": 10}})
    refused(site, "--max-effect none", max_effect="none")

    refused(site, "The volume data goes, and dtaa is new.*was: data", reviewed=False)
    refused(site, "detaches data volumes.*--allow-destroy", allow_destroy=False)

    outcome = site.try_apply()

    now = site.servers()
    assert outcome.down == ["db-1"]
    assert now["db-1"].volumes.isdisjoint(old["db-1"].volumes)
    assert now["db-2"].volumes >= old["db-2"].volumes
    site.group("db", volumes=DATA, rollout={})
    site.converge()
    assert [(s.id, s.volumes) for _, s in sorted(site.servers().items())] == [
        (s.id, s.volumes) for _, s in sorted(old.items())
    ]


@pytest.mark.live_long
def test_removals_and_power_offs_pass_the_gate_one_by_one(site, tmp_path):
    log = tmp_path / "log"
    before = f"echo $FLEETFORM_NODE $FLEETFORM_PRIVATE_IP >> {log}; test $FLEETFORM_NODE != db-2"
    site.group("db", count=3, rollout={"before": before})
    site.converge()
    old = site.servers()

    site.group("db", count=1)
    assert not site.try_apply().ok
    assert sorted(site.servers()) == ["db-1", "db-2"]
    assert log.read_text().splitlines() == [f"db-{n} {old[f'db-{n}'].ips[0]}" for n in (3, 2)]

    site.group("db", count=2, power_state="shutoff")
    assert not site.try_apply().ok
    assert all(server.running for server in site.servers().values())
    site.converge(skip_gates=True)
    assert not any(server.running for server in site.servers().values())


def test_a_public_address_outlives_its_line(site):
    site.group("app", count=1, floating_ip=site.backend.floating_ip)
    site.converge()
    [ip], whole = site.servers()["app-1"].floating_ips, site.resource_counts()

    site.group("app", floating_ip=False)
    assert site.document()["effect"] == "interrupts"
    site.converge(allow_destroy=False)
    assert ip not in site.servers()["app-1"].floating_ips
    assert ip not in site.outputs()["nodes"]["app-1"]["floating_ips"]
    assert [each["ip"] for each in site.document()["retained"]] == [ip]

    site.group("app", floating_ip=site.backend.floating_ip)
    site.converge()
    assert site.servers()["app-1"].floating_ips == (ip,)

    site.group("app", floating_ip=False)
    site.converge(delete_data=True)
    assert site.resource_counts().total() == whole.total() - 1


@pytest.mark.live_long
def test_a_balancer_can_be_protected_and_its_address_comes_back_with_it(site):
    site.group("app", count=1)
    pooled(site, "app")
    balancers = site.file["load_balancers"]
    balancers["front"]["protect"] = True
    site.converge()
    address = site.outputs()["load_balancers"]["front"]["address"]

    site.file["load_balancers"] = {}
    refused(site, "Balancer front is protected")
    balancers["front"]["protect"] = False
    site.file["load_balancers"] = balancers
    site.converge()
    site.file["load_balancers"] = {}
    if site.backend.cloud == "aws":  # Its name and addresses are AWS's own, and go with it.
        assert site.document()["effect"] == "loses"
    else:
        site.converge()
        assert [each["ip"] for each in site.document()["retained"]] == [address]
        site.file["load_balancers"] = balancers
        site.converge()
        assert site.outputs()["load_balancers"]["front"]["address"] == address
    site.apply(destroy=True)
    assert not site.resource_counts()


def test_a_node_that_cannot_be_deleted_keeps_its_address_and_returns_to_its_pool(sandbox_site):
    site = sandbox_site
    site.group("db", count=2, floating_ip=site.backend.floating_ip)
    pooled(site, "db")
    site.converge()
    old = site.servers(), site.backend.forwards(site.name), site.resource_counts()

    site.group("db", count=1)
    site.sandbox.inject(Fault("error", status=403, times=None, **site.backend.deleting_a_server))
    outcome = site.try_apply()

    assert [event.final for event in outcome.failed] == [True] and outcome.down == []
    assert (site.servers(), site.backend.forwards(site.name), site.resource_counts()) == old


def test_a_new_disk_is_made_first_and_the_old_one_goes_only_once_the_node_is_ready(sandbox_site):
    site, zones = sandbox_site, sandbox_site.backend.zones
    site.group("db", count=1, zone=zones[0], volumes=DATA, boot_volume={"size": 20})
    site.converge()
    whole, old = site.resource_counts(), site.servers()["db-1"]

    site.group("db", zone=zones[1], rollout={"ready": "false", "timeout": "0.1s"})
    site.events.clear()
    assert not site.try_apply(delete_data=True).ok

    done = [f"{e.verb} {e.address}" for e in site.events if getattr(e, "phase", "") == "done"]
    assert done.index("create db-1/volume/data") < done.index("delete db-1/server")
    assert set(old.volumes) <= {each["id"] for each in site.document()["retained"]}
    site.group("db", rollout={})
    site.converge(delete_data=True)
    assert site.resource_counts() == whole

    site.group("db", zone=zones[0])
    assert limp(site, delete_data=True) > 3
    assert (site.changes(), site.resource_counts()) == ({}, whole)
    assert len(site.servers()["db-1"].volumes) == 1


def test_user_data_that_fails_with_the_real_peers_takes_no_node_down(sandbox_site):
    site = sandbox_site
    site.group("db", count=1)
    site.converge()
    old = site.servers()
    # It works with the stand-in addresses of `validate`.
    template = "#!/bin/sh\n{{ {'10.0.0.1': 'x'}[groups.db[-1].ip] }}"

    site.group("db", user_data_template=template)
    refused(site, r"fleet.yaml:\d+")

    site.group("late", count=1)
    site.group("db", user_data_template=template.replace("groups.db", "groups.late"))
    if site.backend.variant == "routed":  # There, a new node's address is known only at its boot.
        refused(site, r"fleet.yaml:\d+.*db-1 needs an address that is not known yet")
    else:
        assert not site.try_apply().ok
    assert site.servers()["db-1"] == old["db-1"]


def test_a_rerun_does_not_forget_a_new_node_that_never_became_ready(sandbox_site):
    site = sandbox_site
    site.group("db", count=2)
    site.converge()
    old = site.servers()

    gate = {"ready": "test $FLEETFORM_NODE != db-3", "timeout": "0.3s"}
    site.group("db", count=3, generation=1, rollout=gate)
    for _ in range(2):
        [failure] = site.try_apply().failed
        assert failure.address.node == "db-3"
        assert [site.servers()[node] for node in old] == list(old.values())

    site.group("db", rollout={"ready": "true"})
    site.converge()
    site.destroy()
    assert not site.resource_counts()


def test_a_saved_plan_binds_its_rollouts(site_on, tmp_path):
    site, path = site_on("openstack"), tmp_path / "plan.json"
    site.group("db", count=2)
    site.converge()
    site.group("db", generation=1, rollout={"batch": 1, "ready": "true"})
    with site.connect() as connection:
        connection.save_plan(connection.plan(), path)
        connection.load_plan(path)

    for rollout in ({"batch": 2, "ready": "true"}, {"batch": 1}):
        site.group("db", rollout=rollout)
        with site.connect() as connection, pytest.raises(FleetError, match="`rollout` has changed"):
            connection.load_plan(path)


def test_a_replacement_that_its_gate_refuses_can_be_withdrawn(sandbox_site):
    site = sandbox_site
    site.group("db", count=1, boot_volume={"size": 20}, rollout={"before": "false"})
    site.converge()
    old, whole = site.servers(), site.resource_counts()
    root = site.outputs()["nodes"]["db-1"]["root_volume_id"]

    assert not site.try_apply(replace=["db"]).ok
    assert "--cancel-replace" in " ".join(site.document()["notes"])
    site.converge(cancel_replace=True, allow_destroy=False)

    assert (site.servers(), site.resource_counts()) == (old, whole)
    assert site.outputs()["nodes"]["db-1"]["root_volume_id"] == root


def test_destroy_spares_another_fleet_of_the_same_name(site_on):
    site = site_on("openstack")
    site.group("app", count=1)
    site.converge()

    site.file["groups"] = {"web": {"count": 1}}

    refused(site, "This may be another fleet", destroy=True)


def test_the_plan_shows_each_firewall_rule_that_comes_or_goes(sandbox_site):
    site = sandbox_site
    site.group("app", count=1, allow=[{"port": 22, "from": "192.0.2.0/24"}])
    site.converge()

    site.group("app", allow=[{"port": "80-81", "from": ["198.51.100.0/24", "app"]}])

    document = site.document()
    shown = [
        change["firewall_rules"] for change in document["changes"] if "firewall_rules" in change
    ]
    assert {rule for each in shown for rule in each["removed"]} == {"tcp 22 from 192.0.2.0/24"}
    added = {rule for each in shown for rule in each["added"]}
    assert added == {"tcp 80-81 from 198.51.100.0/24", "tcp 80-81 from app"}
    assert (document["effect"], document["rolls"]) == ("interrupts", [])


@pytest.mark.live_long
def test_a_subnet_with_too_few_addresses_costs_no_node(site):
    ranges = {"openstack": ("/29", 5), "aws": ("/26", 11), "gcp": ("/27", 4)}
    prefix, room = ranges[site.backend.cloud]
    site.group("app", count=1)
    site.converge()
    site.file["networks"] = {"tiny": {"cidr": f"10.20.0.0{prefix}"}}
    nics = [{"network": "tiny"}]

    def refusal():
        with pytest.raises(FleetError, match="too few free addresses in tiny") as raised:
            site.plan()
        return str(raised.value)

    site.group("db", count=room + 1, nics=nics)
    assert f"there are {room}." in refusal()
    site.group("db", count=room - 1)
    site.converge()

    site.group("app", count=2, nics=nics)
    assert "needs 2, for app-1, app-2, and there are 1." in refusal()
    site.group("app", count=1)
    site.converge()

    site.group("app", generation=1)  # A node that stays in a full subnet keeps its address.
    site.converge()
    assert all(server.ips[0].startswith("10.20.0.") for server in site.servers().values())
