"""The Compute emulator, driven by Google's client and judged by Google's discovery document."""

import uuid

import pytest
import requests
from googleapiclient.errors import HttpError

from fleetform.sandbox import HttpError as Refusal
from fleetform.sandbox import Request, Sandbox, Settings
from fleetform.sandbox.gcp.state import LINK
from tests.gcp import judge
from tests.gcp.client import Google, OperationFailed
from tests.gcp.discovery import request_faults

ZONE, REGION = "us-east1-b", "us-east1"
IMAGE = "projects/debian-cloud/global/images/family/debian-12"
BOOT = {"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": IMAGE}}
SSD = {
    "type": "SCRATCH",
    "autoDelete": True,
    "interface": "NVME",
    "initializeParams": {"diskType": f"zones/{ZONE}/diskTypes/local-ssd"},
}


@pytest.fixture
def sandbox():
    with Sandbox("gcp", settings=Settings(boot_time=0, transition_time=0)) as sandbox:
        judge.watch_replies(sandbox)
        yield sandbox


@pytest.fixture
def google(sandbox):
    google = Google(sandbox.url)
    yield google
    google.close()


def machine(name="vm", type="n1-standard-2", zone=ZONE, **fields):
    return {
        "name": name,
        "machineType": f"zones/{zone}/machineTypes/{type}",
        "disks": [BOOT],
        "networkInterfaces": [{"network": "global/networks/default"}],
        **fields,
    }


def boot(google, name="vm", zone=ZONE, **fields):
    google.call("instances.insert", zone=zone, body=machine(name, zone=zone, **fields))
    return google.call("instances.get", zone=zone, instance=name)


def on(google, method, **arguments):
    return google.call(f"instances.{method}", zone=ZONE, instance="vm", **arguments)


def reserve(google, name, **fields):
    google.call("addresses.insert", region=REGION, body={"name": name, **fields})
    return google.call("addresses.get", region=REGION, address=name)["address"]


def names(google, collection):
    return sorted(item["name"] for item in google.all(f"{collection}.aggregatedList"))


def refused(reason):
    return pytest.raises(HttpError, match=reason)


def test_the_judge_notices_what_the_document_does_not_allow():
    def faults(target, body=b""):
        path = f"/compute/v1/projects/p/zones/{ZONE}/{target}"
        return " ".join(request_faults(Request("POST", path, body=body)))

    assert faults("disks", b'{"name": "a", "sizeGb": "1"}') == ""
    assert "is not a field" in faults("disks", b'{"size": "1"}')
    assert "is no string" in faults("disks", b'{"sizeGb": 1}')
    assert "is not one of" in faults("instances", b'{"disks": [{"type": "LOCAL"}]}')
    assert "has no parameter" in faults("disks?force=true")
    assert "needs deviceName" in faults("instances/a/detachDisk")
    assert "is not a method" in faults("instances/a/reboot")
    assert "needs name" in faults("disks", b"{}")
    assert "1 to 63 characters" in faults("disks", b'{"name": "%s"}' % (b"a" * 64))


@pytest.mark.parametrize(
    ("method", "arguments", "reason"),
    [
        ("networks.insert", {"body": {"name": "a", "mtu": 9000}}, "not from 1300 to 8896"),
        ("firewalls.insert", {"body": {"name": "a", "priority": 65536}}, "not from 0 to 65535"),
        ("firewalls.list", {"maxResults": 501}, "not from 0 to 500"),
        ("healthChecks.insert", {"body": {"tcpHealthCheck": {"port": 0}}}, "not from 1 to 65535"),
        ("backendServices.insert", {"body": {"timeoutSec": 0}}, "not from 1 to 2147483647"),
        ("backendServices.insert", {"body": {"backends": [{"group": "a"}]}}, "partial URL"),
    ],
)
def test_the_limits_that_the_document_states_in_words_are_enforced(
    google, method, arguments, reason
):
    with refused(reason):
        google.call(method, **arguments)
    assert reason in judge.faults.pop()


def test_an_instance_is_provisioning_until_its_operation_ends(sandbox, google):
    sandbox.settings.boot_time = 1000
    operation = google.start("instances.insert", zone=ZONE, body=machine())

    assert operation["status"] == "RUNNING"
    assert on(google, "get")["status"] == "PROVISIONING"
    assert google.all("globalOperations.aggregatedList", filter="status != DONE") == [operation]
    with refused("is not ready"):
        on(google, "stop")


def test_a_failed_boot_is_an_error_in_a_done_operation_and_leaves_nothing(sandbox, google):
    sandbox.settings.failing_boots = {"vm"}
    with pytest.raises(OperationFailed, match="ZONE_RESOURCE_POOL_EXHAUSTED"):
        boot(google)
    assert names(google, "instances") == names(google, "disks") == []


def test_a_name_is_taken_once_but_a_repeated_request_id_is_the_same_call(google):
    token = str(uuid.uuid4())
    first = google.call("instances.insert", zone=ZONE, body=machine(), requestId=token)
    assert google.call("instances.insert", zone=ZONE, body=machine(), requestId=token) == first
    with refused("already exists"):
        boot(google)
    boot(google, zone="us-east1-c")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"type": "n1-standard-3"}, "No machine type"),
        ({"zone": "us-east1-a"}, "Unknown zone"),
        ({"labels": {"Team": "a"}}, "label key"),
        ({"labels": {"team": "a.b"}}, "label value"),
        ({"tags": {"items": ["a_b"]}}, "regex"),
        ({"disks": [SSD]}, "boot disk"),
        ({"disks": [BOOT, SSD], "type": "e2-medium"}, r"one of \[0\]"),
        ({"disks": [BOOT, *[SSD] * 3], "type": "n2-standard-4"}, r"\[0, 1, 2, 4, 8, 16, 24\]"),
        ({"disks": [BOOT, SSD], "type": "n2-standard-16"}, r"\[0, 2, 4, 8, 16, 24\]"),
        ({"networkInterfaces": [{}, {}]}, "more than once"),
        ({"networkInterfaces": [{"networkIP": "192.168.0.9"}]}, "outside the subnetwork"),
        ({"networkInterfaces": [{"network": "global/networks/none"}]}, "was not found"),
        ({"networkInterfaces": [{"accessConfigs": [{"natIP": "192.0.2.1"}]}]}, "not found"),
        ({"scheduling": {"provisioningModel": "SPOT", "automaticRestart": True}}, "spot"),
    ],
)
def test_it_refuses_an_instance_that_compute_refuses(google, fields, reason):
    with refused(reason):
        boot(google, **fields)
    assert names(google, "disks") == []


def test_it_refuses_a_bad_name(sandbox, google):
    with refused("does not match"):
        boot(google, "Web_1")
    assert "does not match" in judge.faults.pop()
    # Outside the tests there is no judge.
    with pytest.raises(Refusal, match="Must be a match of regex"):
        sandbox.app.cloud.create(f"projects/sandbox/zones/{ZONE}", "instances", machine("Web_1"))


def test_a_disk_with_the_boot_disks_name_is_attached_in_its_place(google):
    google.call("disks.insert", zone=ZONE, body={"name": "vm", "sizeGb": "77"})
    assert boot(google)["disks"][0]["diskSizeGb"] == "77"


def test_what_is_in_use_cannot_be_deleted_or_used_again(google):
    google.call("disks.insert", zone=ZONE, body={"name": "data", "sizeGb": "5"})
    data = {"source": f"zones/{ZONE}/disks/data", "deviceName": "data"}
    inside = reserve(
        google, "in", addressType="INTERNAL", subnetwork=f"regions/{REGION}/subnetworks/default"
    )
    nic = {"networkIP": inside, "accessConfigs": [{"natIP": reserve(google, "out")}]}
    boot(google, disks=[BOOT, data], networkInterfaces=[nic])

    assert {each["status"] for each in google.all("addresses.aggregatedList")} == {"IN_USE"}
    for method, arguments in [
        ("disks.delete", {"zone": ZONE, "disk": "data"}),
        ("addresses.delete", {"region": REGION, "address": "out"}),
        ("networks.delete", {"network": "default"}),
        ("instances.insert", {"zone": ZONE, "body": machine("other", disks=[BOOT, data])}),
    ]:
        with refused("already being used"):
            google.call(method, **arguments)
    with pytest.raises(OperationFailed, match="IP_IN_USE"):
        boot(google, "other", networkInterfaces=[{"networkIP": inside}])

    on(google, "delete")
    assert names(google, "disks") == ["data"]
    assert {each["status"] for each in google.all("addresses.aggregatedList")} == {"RESERVED"}


def test_a_disk_attaches_detaches_and_only_grows(google):
    boot(google)
    google.call("disks.insert", zone=ZONE, body={"name": "data", "sizeGb": "5"})
    on(google, "attachDisk", body={"source": f"zones/{ZONE}/disks/data", "deviceName": "d"})
    google.call("disks.resize", zone=ZONE, disk="data", body={"sizeGb": "6"})
    disk = google.call("disks.get", zone=ZONE, disk="data")
    assert (disk["sizeGb"], disk["users"]) == ("6", [on(google, "get")["selfLink"]])
    with refused("must be larger"):
        google.call("disks.resize", zone=ZONE, disk="data", body={"sizeGb": "5"})
    on(google, "detachDisk", deviceName="d")
    assert "users" not in google.call("disks.get", zone=ZONE, disk="data")


def test_some_changes_need_a_stop_which_costs_the_ephemeral_address(google):
    before = boot(google, disks=[BOOT, SSD], networkInterfaces=[{"accessConfigs": [{}]}])
    bigger = {"machineType": f"zones/{ZONE}/machineTypes/n1-standard-4"}
    with refused("must be stopped"):
        on(google, "setMachineType", body=bigger)
    with refused("discardLocalSsd"):
        on(google, "stop")

    on(google, "stop", discardLocalSsd=True)
    assert on(google, "get")["status"] == "TERMINATED"
    on(google, "setMachineType", body=bigger)
    on(google, "start")

    after = on(google, "get")
    old, new = (each["networkInterfaces"][0] for each in (before, after))
    assert after["machineType"].endswith("n1-standard-4")
    assert old["networkIP"] == new["networkIP"]
    assert old["accessConfigs"][0]["natIP"] != new["accessConfigs"][0]["natIP"]


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("setLabels", lambda vm: {"labelFingerprint": vm["labelFingerprint"]}),
        ("setTags", lambda vm: {"fingerprint": vm["tags"]["fingerprint"]}),
        ("setMetadata", lambda vm: {"fingerprint": vm["metadata"]["fingerprint"]}),
    ],
)
def test_a_fingerprint_is_good_for_one_write(google, method, body):
    read = boot(google)
    on(google, method, body=body(read))
    with refused("412"):
        on(google, method, body=body(read))


def test_lists_are_filtered_paged_and_name_unreachable_scopes(sandbox, google):
    for number, zone in enumerate([ZONE, "us-central1-a", ZONE, ZONE]):
        boot(google, f"vm-{number}", zone, labels={"odd": "yes"} if number % 2 else {})
    sandbox.settings.page_size = 1

    def found(expression):
        return [vm["name"] for vm in google.all("instances.aggregatedList", filter=expression)]

    assert found("labels.odd=yes") == found("labels.odd:*") == ["vm-1", "vm-3"]
    assert found('(labels.odd = "yes") AND (name != vm-1)') == ["vm-3"]
    assert found("(name = vm-0) OR (name = vm-2)") == found("name eq vm-[02]") == ["vm-0", "vm-2"]
    assert len(google.all("instances.list", zone=ZONE)) == 3
    with refused("Invalid list filter"):
        found("name ~ vm")
    sandbox.app.set_unreachable(f"zones/{ZONE}")
    assert google.call("instances.aggregatedList")["unreachables"] == [f"zones/{ZONE}"]


def test_quota_is_counted_by_region_and_enforced_in_the_operation(sandbox, google):
    sandbox.settings.quotas = {"CPUS": 3}
    boot(google)
    with pytest.raises(OperationFailed, match="Quota 'CPUS' exceeded"):
        boot(google, "second")
    boot(google, "elsewhere", "us-west1-a")
    quotas = google.call("regions.get", region=REGION)["quotas"]
    assert {"metric": "CPUS", "limit": 3, "usage": 2} in quotas
    on(google, "stop")
    boot(google, "second")


def test_a_family_gives_its_newest_image(google):
    for name in "base-1", "base-2":
        google.call("images.insert", body={"name": name, "family": "base"})
    assert google.call("images.getFromFamily", family="base")["name"] == "base-2"


def test_the_catalog_is_readable(google):
    assert ZONE in [zone["name"] for zone in google.all("zones.list")]
    assert google.call("machineTypes.get", zone=ZONE, machineType="custom-6-8192")["guestCpus"] == 6
    assert "e2-micro" in [each["name"] for each in google.all("machineTypes.list", zone=ZONE)]
    assert "FIREWALLS" in [quota["metric"] for quota in google.call("projects.get")["quotas"]]


def test_a_firewall_rule_without_a_source_admits_everyone(google):
    google.call("firewalls.insert", body={"name": "open", "allowed": [{"IPProtocol": "icmp"}]})
    assert google.call("firewalls.get", firewall="open")["sourceRanges"] == ["0.0.0.0/0"]
    narrower = {"name": "open", "sourceRanges": ["10.0.0.0/8"]}
    google.call("firewalls.patch", firewall="open", body=narrower)
    rule = google.call("firewalls.get", firewall="open")
    assert (rule["sourceRanges"], rule["allowed"]) == (["10.0.0.0/8"], [{"IPProtocol": "icmp"}])


def test_a_proxy_balancer_is_a_chain_that_comes_apart_from_the_front(google):
    boot(google)
    group = {"zone": ZONE, "networkEndpointGroup": "ssh"}
    backend = {
        "group": f"{LINK}projects/sandbox/zones/{ZONE}/networkEndpointGroups/ssh",
        "balancingMode": "CONNECTION",
        "maxConnectionsPerEndpoint": 10,
    }
    rule = {
        "name": "ssh",
        "target": "global/targetTcpProxies/ssh",
        "IPAddress": "global/addresses/ssh",
        "portRange": "2200",
    }
    for collection, body in [
        ("globalAddresses", {}),
        ("healthChecks", {"type": "TCP", "tcpHealthCheck": {"port": 22}}),
        ("networkEndpointGroups", {"network": "global/networks/default", "defaultPort": 22}),
        (
            "backendServices",
            {"protocol": "TCP", "backends": [backend], "healthChecks": ["global/healthChecks/ssh"]},
        ),
        ("targetTcpProxies", {"service": "global/backendServices/ssh"}),
        ("globalForwardingRules", rule),
    ]:
        scope = {"zone": ZONE} if collection == "networkEndpointGroups" else {}
        google.call(f"{collection}.insert", body={"name": "ssh", **body}, **scope)
    endpoints = {"networkEndpoints": [{"instance": "vm"}]}
    google.call("networkEndpointGroups.attachNetworkEndpoints", body=endpoints, **group)

    [member] = google.all("networkEndpointGroups.listNetworkEndpoints", **group)
    assert member["networkEndpoint"]["port"] == 22
    with refused("conflict"):
        google.call("globalForwardingRules.insert", body=rule | {"name": "again"})
    with refused("already being used"):
        google.call("networkEndpointGroups.delete", **group)
    on(google, "delete")
    assert google.call("networkEndpointGroups.get", **group)["size"] == 0


def test_a_resource_can_be_deleted_by_id_but_not_by_its_predecessors(google):
    check = {"name": "lock", "type": "TCP", "tcpHealthCheck": {"port": 1}}
    first = google.call("healthChecks.insert", body=check)["targetId"]
    google.call("healthChecks.delete", healthCheck=first)
    google.call("healthChecks.insert", body=check)
    with refused("was not found"):
        google.call("healthChecks.delete", healthCheck=first)


def test_a_request_needs_a_live_token(sandbox):
    with requests.Session() as session:
        session.trust_env = False

        def status(lifetime):
            sandbox.settings.token_lifetime = lifetime
            token = session.post(f"{sandbox.url}/token").json()["access_token"]
            url = f"{sandbox.url}/compute/v1/projects/sandbox"
            return session.get(url, headers={"Authorization": f"Bearer {token}"}).status_code

        assert (status(60), status(-1)) == (200, 401)
