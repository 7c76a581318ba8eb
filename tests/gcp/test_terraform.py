"""GPUs, Shielded VM and the disks' settings go out to Terraform, and come back in."""

import pytest

import fleetform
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
