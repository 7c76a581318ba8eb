"""Each setting takes effect, as Google's client sees it, and leaves an empty plan."""

from pathlib import Path

import pytest

import fleetform
from fleetform import FleetError
from fleetform.sandbox import Fault
from tests.backends.gcp import metadata_of, name_of

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA one"
OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB two"
EXAMPLE = Path(__file__).parents[2] / "examples" / "multi-zone.yaml"


def instance(site, name="demo-app-1"):
    return site.backend.instances()[name]


def applied(site, **settings):
    site.defaults.update(settings)
    site.converge()
    return instance(site)


def in_place(site, **settings):
    before = instance(site)["id"]
    after = applied(site, **settings)
    assert after["id"] == before
    return after


def disks(site):
    return {doc["selfLink"]: doc for doc in site.backend.google.all("disks.aggregatedList")}


def nat_ips(doc):
    nics = doc["networkInterfaces"]
    return [next((each["natIP"] for each in nic.get("accessConfigs", [])), None) for nic in nics]


def external(site):
    docs = site.backend.google.all("addresses.aggregatedList")
    return [doc["address"] for doc in docs if doc["addressType"] == "EXTERNAL"]


def test_the_example_runs_in_two_regions_with_local_nvme_disks(site):
    fleet = fleetform.load([EXAMPLE])
    site.sandbox.stock(fleet)
    with fleetform.Connection(fleet, sandbox=site.sandbox.url, timing=site.timing) as connection:
        assert connection.apply(connection.plan()).ok
        again, outputs = connection.plan(), connection.outputs()

    assert again.is_empty
    target = again.seen.target
    assert (target.project, target.region) == ("my-project", "us-central1, us-east1")
    docs = site.backend.instances()
    zones = sorted(name_of(doc["zone"]) for doc in docs.values())
    assert zones == 3 * ["us-central1-a"] + 3 * ["us-east1-b"]
    for node in outputs["nodes"].values():
        doc = docs[node["name"]]
        boot, *local = doc["disks"]
        assert boot["diskSizeGb"] == "20"
        assert [(disk["type"], disk["interface"]) for disk in local] == 3 * [("SCRATCH", "NVME")]
        assert doc["tags"]["items"] == ["scylla-node"]
        assert metadata_of(doc)["ssh-keys"].startswith("ubuntu:ssh-ed25519 ")
        assert node["private_ips"] == [doc["networkInterfaces"][0]["networkIP"]]
        assert node["floating_ips"] == nat_ips(doc) != [None]
        assert node["root_volume_id"] == disks(site)[boot["source"]]["id"]


def test_a_new_image_in_the_family_replaces_nothing_until_generation_rises(site):
    def publish(name):
        site.backend.google.call("images.insert", body={"name": name, "family": "base"})

    def image(doc):
        return name_of(disks(site)[doc["disks"][0]["source"]]["sourceImage"])

    site.load()
    site.stocks = False
    publish("base-1")
    assert image(applied(site, image="base")) == "base-1"
    publish("base-2")
    assert "raise `generation`" in site.plan().notes[0]
    assert image(in_place(site, image="projects/sandbox/global/images/base-1")) == "base-1"
    assert image(applied(site, image="sandbox/family/base", generation=1)) == "base-2"
    assert len(disks(site)) == 1


def test_the_boot_disk_grows_in_place_and_a_new_type_replaces_the_node(site):
    def boot(doc):
        disk = disks(site)[doc["disks"][0]["source"]]
        return disk["sizeGb"], name_of(disk["type"])

    first = applied(site, boot_volume={"size": 20, "type": "pd-balanced"})
    assert boot(first) == ("20", "pd-balanced")
    assert boot(in_place(site, boot_volume={"size": 30})) == ("30", "pd-balanced")
    site.defaults["boot_volume"] = {"size": 25}
    with pytest.raises(FleetError, match="cannot shrink"):
        site.plan()
    assert boot(applied(site, boot_volume={"size": 25, "type": "pd-ssd"})) == ("25", "pd-ssd")


def test_data_disks_attach_under_their_names_and_a_borrowed_one_is_never_deleted(site):
    def devices(doc):
        return {d["deviceName"]: disks(site)[d["source"]] for d in doc["disks"][1:]}

    applied(site)
    volumes = {"Data_1": {"size": 5, "type": "pd-ssd"}, "old": {"id": "lent", "device": "archive"}}
    found = devices(in_place(site, volumes=volumes))
    assert (found["data-1"]["sizeGb"], name_of(found["data-1"]["type"])) == ("5", "pd-ssd")
    assert found["archive"]["name"] == "lent"

    volumes["Data_1"] = {"size": 9, "type": "pd-standard"}
    with pytest.raises(FleetError, match="holds data"):
        site.plan()
    site.converge(delete_data=True)
    assert name_of(devices(instance(site))["data-1"]["type"]) == "pd-standard"

    assert devices(in_place(site, volumes={})) == {}
    site.destroy()
    assert [disk["name"] for disk in disks(site).values()] == ["lent"]


def test_nics_come_in_the_files_order_and_keep_their_addresses_when_one_is_added(site):
    back = {"network": "back", "subnet": "back-east", "ip": "172.16.0.9"}
    [first] = applied(site)["networkInterfaces"]
    nics = applied(site, nics=[back, {"network": "front"}])["networkInterfaces"]

    assert [name_of(nic["subnetwork"]) for nic in nics] == ["back-east", "front"]
    assert [nic["networkIP"] for nic in nics] == ["172.16.0.9", first["networkIP"]]
    site.defaults["nics"][1] = {"subnet": "front", "ip": first["networkIP"]}
    assert site.changes() == {}


def test_a_custom_machine_runs_on_a_shared_subnet_but_makes_no_rules_there(site):
    subnet = "projects/host/regions/us-east1/subnetworks/shared"
    doc = applied(site, flavor="n2-custom-6-8192", nics=[{"subnet": subnet}])
    assert name_of(doc["machineType"]) == "n2-custom-6-8192"
    assert doc["networkInterfaces"][0]["subnetwork"].endswith(subnet)

    site.defaults["allow"] = [{"port": 22, "from": "10.0.0.0/8"}]
    with pytest.raises(FleetError, match="belong to its host project"):
        site.plan()


def test_a_node_that_moves_to_another_region_keeps_its_balancer_port(site):
    entry = {"targets": "app", "first_port": 2200, "target_port": 22}
    web = {"targets": "app", "port": 80}
    gate = {"floating_ip": True, "per_node": {"ssh": entry}, "services": {"web": web}}
    site.file["load_balancers"] = {"gate": gate}
    applied(site, floating_ip=True, server_group="spread", allow=[{"port": 1, "from": "app"}])
    resource_counts = site.resource_counts()

    doc = applied(site, zone="us-west1-a")

    ip = doc["networkInterfaces"][0]["networkIP"]
    assert name_of(doc["zone"]) == "us-west1-a"
    assert site.backend.forwards("demo") == {2200: {(ip, 22)}, 80: {(ip, 80)}}
    assert len(external(site)) == 3  # The node's old public address is retained.
    site.converge(delete_data=True)
    assert site.resource_counts() == resource_counts


def test_an_ephemeral_address_becomes_static_without_changing_and_moves_between_nics(site):
    [ip, _] = nat_ips(applied(site, nics=list(site.backend.nics), floating_ip="ephemeral"))
    assert ip and external(site) == []
    assert nat_ips(in_place(site, floating_ip=True)) == [ip, None]
    assert external(site) == [ip]
    assert nat_ips(in_place(site, floating_ip={"nic": "back"})) == [None, ip]
    assert nat_ips(in_place(site, floating_ip="ephemeral"))[0] not in (ip, None)
    assert nat_ips(in_place(site, floating_ip=False)) == [None, None]
    assert external(site) == [ip]
    site.converge(delete_data=True)
    assert external(site) == []


def test_a_borrowed_address_is_used_and_never_released(site):
    assert nat_ips(applied(site, floating_ip={"address": "203.0.113.7"})) == ["203.0.113.7"]
    site.destroy()
    assert external(site) == ["203.0.113.7"]


def test_tags_labels_metadata_and_keys_change_in_place_around_what_others_added(site):
    doc = applied(
        site,
        tags=["a", "b"],
        labels={"node": "{{ node }}"},
        metadata={"x": "1"},
        ssh_keys={"u": KEY},
    )
    assert (doc["tags"]["items"], doc["labels"]) == (["a", "b"], {"node": "app-1"})
    backend, server = site.backend, site.servers()["app-1"]
    backend.on(server, "setTags", body=doc["tags"] | {"items": ["a", "b", "theirs"]})
    labels = doc["labels"] | {"theirs": "1"}
    body = {"labels": labels, "labelFingerprint": doc["labelFingerprint"]}
    backend.on(server, "setLabels", body=body)
    backend.set_metadata(server, "ssh-keys", f"u:{KEY}\nthem:{KEY}")
    assert site.changes() == {}

    doc = in_place(
        site, tags=["b", "c"], labels={"new": ""}, metadata={"y": "2"}, ssh_keys={"u": OTHER_KEY}
    )

    assert doc["tags"]["items"] == ["b", "c", "theirs"]
    assert doc["labels"] == {"theirs": "1", "new": ""}
    metadata = metadata_of(doc)
    assert metadata.keys() == {"fleetform", "ssh-keys", "y"}
    assert metadata["ssh-keys"] == f"them:{KEY}\nu:{OTHER_KEY}"


def test_the_service_account_changes_across_a_stop(site):
    scope = "https://www.googleapis.com/auth/"
    [account] = applied(site, service_account="default")["serviceAccounts"]
    assert account["email"].endswith("-compute@developer.gserviceaccount.com")
    assert f"{scope}logging.write" in account["scopes"]
    [account] = in_place(site, service_account="db@p.example")["serviceAccounts"]
    assert account["scopes"] == [f"{scope}cloud-platform"]

    doc = in_place(site, service_account={"email": "db@p.example", "scopes": "storage-ro"})
    wanted = {"email": "db@p.example", "scopes": [f"{scope}devstorage.read_only"]}
    assert (doc["serviceAccounts"], doc["status"]) == ([wanted], "RUNNING")
    assert "serviceAccounts" not in in_place(site, service_account=None)


def test_a_spot_instance_that_was_taken_back_is_started_again(site):
    assert applied(site, spot=True)["scheduling"]["provisioningModel"] == "SPOT"
    site.backend.stop_server(site.servers()["app-1"])
    assert in_place(site)["status"] == "RUNNING"
    assert applied(site, spot=False)["scheduling"]["provisioningModel"] == "STANDARD"


def test_power_state_is_kept_and_a_suspended_instance_is_resumed(site):
    assert applied(site, power_state="stopped")["status"] == "TERMINATED"
    assert in_place(site, flavor="e2-medium")["status"] == "TERMINATED"
    assert in_place(site, power_state="running")["status"] == "RUNNING"
    site.backend.on(site.servers()["app-1"], "suspend")
    assert in_place(site)["status"] == "RUNNING"


def test_a_stop_asks_to_keep_local_ssds_and_a_refused_change_leaves_the_node_running(site):
    applied(site, local_ssds=1)
    site.defaults["flavor"] = "n1-standard-4"
    keeping = site.sandbox.inject(Fault("hang", path="/stop\\?discardLocalSsd=false", seconds=0))
    site.sandbox.inject(Fault("error", path="/setMachineType", status=400))

    assert not site.try_apply().ok
    assert (keeping.fired, instance(site)["status"]) == (1, "RUNNING")
    assert name_of(in_place(site)["machineType"]) == "n1-standard-4"


def test_a_new_name_keeps_the_instance_and_its_balancer_port(site):
    entry = {"targets": "app", "first_port": 2200, "target_port": 22}
    site.file["load_balancers"] = {"gate": {"floating_ip": True, "per_node": {"ssh": entry}}}
    before, forwards = applied(site), site.backend.forwards("demo")
    site.defaults["name"] = "renamed-{{ number }}"
    site.converge()

    after = instance(site, "renamed-1")
    assert (after["id"], after["status"]) == (before["id"], "RUNNING")
    assert site.backend.forwards("demo") == forwards


def allowing(site):
    return [rule for rule in site.backend.google.all("firewalls.list") if "allowed" in rule]


def test_allow_makes_rules_that_reach_only_the_nodes_that_ask(site):
    def reach():
        """Return (ports, sources, targets) of each rule, with tags turned into instances."""
        docs = site.backend.instances().values()

        def bearing(tags):
            return [d["name"] for d in docs if set(tags) & set(d["tags"].get("items", []))]

        return sorted(
            (
                rule["allowed"][0].get("ports") or [rule["allowed"][0]["IPProtocol"]],
                rule.get("sourceRanges", []) + bearing(rule.get("sourceTags", [])),
                bearing(rule["targetTags"]),
            )
            for rule in allowing(site)
        )

    site.backend.create_foreign_server("bastion", tags={"items": ["jump"]})
    rules = [
        {"port": 5432, "from": ["app", "jump"]},
        {"port": "7000-7001", "protocol": "udp", "from": ["10.0.0.0/8", "2001:db8::/32"]},
    ]
    site.group("db", count=1, allow=rules)
    site.converge()
    assert reach() == [
        (["5432"], ["bastion", "demo-app-1"], ["demo-db-1"]),
        (["7000-7001"], ["10.0.0.0/8"], ["demo-db-1"]),
        (["7000-7001"], ["2001:db8::/32"], ["demo-db-1"]),
    ]

    site.group("db", allow=[{"protocol": "icmp", "from": "192.0.2.0/24"}])
    site.converge()
    [rule] = allowing(site)
    opened = {"sourceRanges": ["0.0.0.0/0"], "sourceTags": ["jump"], "targetTags": []}
    opened["name"] = rule["name"]
    site.backend.google.call("firewalls.patch", firewall=rule["name"], body=opened)
    site.converge()
    assert reach() == [(["icmp"], ["192.0.2.0/24"], ["demo-db-1"])]
    assert "items" not in instance(site)["tags"]


def test_a_rule_that_goes_is_shown_with_the_name_of_its_source(site):
    site.group("Web_1", count=1, name="web")
    applied(site, allow=[{"port": 22, "from": ["Web_1", "app-1"]}])
    site.defaults["allow"] = []

    [change] = [each for each in site.plan().changes if each.address.key.startswith("tcp")]

    assert change.found.resource.firewall_rules() == {"tcp 22 from Web_1", "tcp 22 from app-1"}


def test_icmp_from_an_ipv6_range_is_that_versions_own_protocol(site):
    applied(site, allow=[{"protocol": "icmp", "from": ["10.0.0.0/8", "2001:db8::/32"]}])
    rules = allowing(site)
    assert {rule["sourceRanges"][0]: rule["allowed"][0]["IPProtocol"] for rule in rules} == {
        "10.0.0.0/8": "icmp",
        "2001:db8::/32": "58",
    }


def test_ignoring_allow_keeps_the_rules_that_a_node_has(site):
    site.group("db", count=1, allow=[{"port": 5432, "from": "app"}], ignore_changes=["allow"])
    site.converge()
    assert site.resource_counts()["firewalls"] == 2
    site.group("db", allow=[{"port": 22, "from": "10.0.0.0/8"}])
    assert site.changes() == {}


def test_a_spread_group_has_a_placement_policy_in_each_region(site):
    del site.defaults["zone"]
    site.group("app", count=3, zones=["us-east1-b", "us-east1-c", "us-west1-a"])
    applied(site, server_group="spread")

    policies = site.backend.google.all("resourcePolicies.aggregatedList")
    assert [each["groupPlacementPolicy"]["availabilityDomainCount"] for each in policies] == [8, 8]
    joined = [instance(site, f"demo-app-{n}")["resourcePolicies"] for n in (1, 2, 3)]
    assert joined[0] == joined[1] != joined[2]
    site.defaults.update(server_group=None, ignore_changes=["server_group"])
    assert site.changes() == {}
    applied(site, ignore_changes=[])
    assert "resourcePolicies" not in site.resource_counts()


def test_user_data_knows_every_address_before_the_first_boot(site):
    site.group("app", count=2)
    site.file["load_balancers"] = {"gate": {"floating_ip": True}}
    template = "{{ nodes['app-2'].ip }} {{ load_balancers.gate.address }}"
    text = metadata_of(applied(site, user_data_template=template))["user-data"]
    assert text == f"{site.servers()['app-2'].ips[0]} {external(site)[0]}"


def test_a_service_follows_its_settings_without_a_new_listener(site):
    google = site.backend.google
    service = {"targets": "app", "port": 80, "target_port": 8080, "health": {"http": "/up"}}
    site.file["load_balancers"] = {
        "gate": {"floating_ip": {"address": "203.0.113.9"}, "services": {"web": service}}
    }
    [front, back] = applied(site, nics=list(site.backend.nics))["networkInterfaces"]

    def checks():
        return [
            c for c in google.all("healthChecks.list") if "role=history" not in c["description"]
        ]

    [rule], [check] = google.all("globalForwardingRules.list"), checks()
    assert rule["IPAddress"] == site.outputs()["load_balancers"]["gate"]["address"] == "203.0.113.9"
    assert check["httpHealthCheck"]["requestPath"] == "/up"
    assert site.backend.forwards("demo") == {80: {(front["networkIP"], 8080)}}

    service.update(target_port=81, health={"tcp": 9000}, idle_timeout="2m")
    site.file["load_balancers"]["gate"]["network"] = "back"
    in_place(site)

    assert google.all("globalForwardingRules.list") == [rule]
    assert site.backend.forwards("demo") == {80: {(back["networkIP"], 81)}}
    assert checks()[0]["tcpHealthCheck"]["port"] == 9000
    assert google.all("backendServices.list")[0]["timeoutSec"] == 120
    admitted = google.all("firewalls.list")
    assert sorted(each["allowed"][0]["ports"] for each in admitted) == [["81"], ["9000"]]
    assert admitted[0]["sourceRanges"] == ["130.211.0.0/22", "35.191.0.0/16"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"zone": "us_east1-b"}, "Did you mean us-east1-b"),
        ({"flavor": "e2-medium", "local_ssds": 1}, "It takes 0\\."),
        ({"flavor": "n2-standard-16", "local_ssds": 1}, "It takes 0, 2, 4, 8, 16, 24"),
        ({"metadata": {"ssh-keys": "x"}}, "Use ssh_keys"),
        ({"metadata": {"fleetform": "x"}}, "is reserved"),
        ({"metadata": {"a.b": "x"}}, "Invalid metadata key"),
        ({"volumes": {"d": {"size": 1, "device": "/dev/sdb"}}}, "Invalid device"),
        ({"ignore_changes": ["zone"]}, "Cannot ignore zone"),
        ({"key_pair": "mine"}, "key_pair"),
    ],
)
def test_validation_refuses(site, settings, message):
    site.defaults.update(settings)
    with pytest.raises(FleetError, match=message):
        site.load()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flavor": "n1-standrad-2"}, "Did you mean n1-standard-2"),
        ({"image": "debian-cloud/debain-12"}, "Did you mean debian-12"),
        ({"image": "Debian 12"}, "with its project"),
        ({"zone": "us-east1-a"}, "Unknown zone us-east1-a"),
        ({"zone": "us-west1-a"}, "No subnet in us-west1"),
        ({"boot_volume": {"type": "pd-sdd"}}, "Did you mean pd-ssd"),
        ({"nics": [{"network": "fornt"}]}, "Did you mean front"),
        ({"nics": [{"subnet": "fornt"}]}, "Did you mean front"),
        ({"nics": [{"network": "front", "ip": "192.168.0.9"}]}, "outside subnet front"),
        ({"nics": [{"network": "front"}, {"subnet": "front", "key": "b"}]}, "on one network"),
        ({"volumes": {"d": {"id": "nothing"}}}, "Unknown disk nothing"),
        ({"volumes": {"a_b": {"size": 1}, "a-b": {"size": 1}}}, "have the device name a-b"),
        ({"boot_volume": {"size": 9}}, "Set size to 10 or more"),
        ({"nics": [{"network": name} for name in ("front", "back", "default")]}, "takes 2 at most"),
        ({"floating_ip": {"address": "203.0.113.1"}}, "Cannot borrow"),
        ({"allow": [{"port": 22, "from": "ap"}]}, "Did you mean app"),
    ],
)
def test_the_plan_refuses(site, settings, message):
    site.defaults["nics"] = list(site.backend.nics)
    site.load()
    site.stocks = False
    site.defaults.update(settings)
    with pytest.raises(FleetError, match=message) as refusal:
        site.plan()
    assert all(problem.at for problem in refusal.value.problems)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"region": "us-west1"}, "outside region us-west1"),
        ({"load_balancers": {"gate": {"network": "front"}}}, "has no target"),
        ({"load_balancers": {"gate": {"floating_ip": True, "allow": "10.0.0.0/8"}}}, "no allow"),
    ],
)
def test_what_google_cloud_cannot_do_is_refused_by_name(site, head, message):
    site.file.update(head)
    with pytest.raises(FleetError, match=message):
        site.plan()
