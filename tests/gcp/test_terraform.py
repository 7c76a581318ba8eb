"""Google's own settings go out to Terraform, and come back in."""

import pytest

import fleetform
from tests.gcp.test_internal_balancer import INTERNAL
from tests.gcp.test_network_settings import declare
from tests.terraform.conftest import desk_on  # noqa: F401
from tests.terraform.support import planned
from tests.terraform.test_marks import handed_over

TUNED = {"size": 20, "type": "hyperdisk-balanced", "iops": 5000, "throughput": 250}
NODES = {
    "router": {
        "gpus": {"type": "nvidia-tesla-t4", "count": 2},
        "ip_forward": True,
        "deletion_protection": True,
        "shielded": {"secure_boot": True, "vtpm": False, "integrity_monitoring": False},
        "boot_volume": {"size": 20, "delete_on_termination": False},
    },
    "db": {
        "flavor": "c3-standard-4-lssd",
        "volumes": {"data": TUNED, "restored": {"snapshot": "nightly"}},
    },
    "model": {"flavor": "g2-standard-4"},
}


@pytest.fixture
def desk(desk_on):  # noqa: F811
    desk = desk_on("gcp")
    desk.site.file["nodes"] = NODES
    return desk


@pytest.mark.peers
def test_terraform_imports_them_without_a_change_and_its_state_is_adopted(desk):
    desk.site.converge()
    desk.export()
    tofu = desk.tofu()
    tofu.init()
    assert planned(tofu)[1] == ""
    tofu.run("apply", "tofu.plan")
    desk.run("release", "--yes")

    desk.run("adopt", "out/terraform.tfstate", "-f", "back.yaml", "--name", "back", "--yes")

    text = (desk.folder / "back.yaml").read_text(encoding="utf-8")
    assert all(word in text for word in ("iops: 5000", "throughput: 250", "snapshot: nightly"))
    desk.run("plan", "-f", "back.yaml", "--detailed-exitcode")


def test_an_export_and_an_adopted_file_both_say_them(desk):
    state = handed_over(desk)

    desk.export("--offline")
    desk.run("adopt", state, "-f", "back.yaml", "--name", "back", "--yes")

    exported = " ".join(desk.exported().split())
    for argument in (
        'type = "nvidia-tesla-t4"',
        'on_host_maintenance = "TERMINATE"',
        "can_ip_forward = true",
        "deletion_protection = true",
        "enable_vtpm = false",
        "auto_delete = false",
        "provisioned_iops = 5000",
        'snapshot = "nightly"',
        'type = "pd-balanced"',
    ):
        assert argument in exported
    nodes = fleetform.load([desk.folder / "back.yaml"]).nodes().values()
    [router] = [node.settings for node in nodes if node.name == "demo-router"]
    assert (router.gpus.count, router.ip_forward, router.deletion_protection) == (2, True, True)
    assert (router.shielded.vtpm, router.boot_volume.delete_on_termination) == (False, False)
    desk.run("plan", "-f", "back.yaml", "--detailed-exitcode")


def declare_networks(site):
    """All that a fleet can ask of its network, on a plain node and one that keeps its boot disk."""
    site.file["nodes"] = {}
    site.group("app", count=1)
    declare(site)
    services = INTERNAL["services"] | {"pool": {"targets": "db", "port": 6432}}
    site.file["load_balancers"]["inner"] = {"services": services}
    services["sql"] = services["sql"] | {"allow": "192.0.2.0/24"}
    site.group("db", service_account="default")


@pytest.mark.peers
def test_terraform_imports_an_internal_balancer_and_labels_without_a_change(desk):
    declare_networks(desk.site)
    desk.site.converge()
    desk.export()
    tofu = desk.tofu()
    tofu.init()
    imports, others = planned(tofu)
    assert others == "" and any("region_backend_service" in each for each in imports)
    tofu.run("apply", "tofu.plan")
    desk.export("--offline")
    assert planned(tofu)[1] == ""
    desk.run("release", "--yes")

    desk.run("adopt", "out/terraform.tfstate", "--yes")

    assert desk.site.changes() == {}


@pytest.mark.direct
def test_a_lost_file_is_recovered_with_its_internal_balancer_and_labels(desk):
    declare_networks(desk.site)
    desk.site.converge()
    desk.site.path.unlink()

    desk.run("adopt", "--from-cloud", "--cloud", "gcp", "--name", "demo", "--yes")

    desk.run("plan", "--detailed-exitcode")
    fleet = fleetform.load(desk.site.path)
    inner = fleet.load_balancers["inner"]
    assert not inner.floating_ip and inner.services["sql"].allow == ("192.0.2.0/24",)
    assert fleet.default_tags == desk.site.file["default_tags"]
    assert fleet.networks["own"].mtu == 8896
    assert not fleet.nodes()["app-1"].settings.labels
    assert [rule.protocol for rule in fleet.nodes()["app-1"].settings.allow] == ["112"]
