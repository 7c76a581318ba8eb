"""Machine series, GPUs, Shielded VM and disks, and the launches that could only fail."""

import pytest

from fleetform import FleetError
from tests.backends.gcp import name_of
from tests.gcp.test_settings import applied, disks, in_place, instance

ZONE = "us-east1-b"


def scratch(doc):
    return sum(disk["type"] == "SCRATCH" for disk in doc["disks"])


def disk_of(site, index):
    return disks(site)[instance(site)["disks"][index]["source"]]


def refusal(site, **settings):
    """Return why the plan refuses these settings, and take them back."""
    before = site.file["defaults"]
    site.file["defaults"] = before | settings
    with pytest.raises(FleetError) as error:
        site.plan()
    site.file["defaults"] = before
    return str(error.value)


def test_bundled_ssds_come_with_the_flavor_and_replace_nothing(site):
    assert scratch(applied(site, flavor="c3-standard-8-lssd")) == 2
    assert "It comes with 2" in refusal(site, local_ssds=1)

    site.defaults["local_ssds"] = 2
    assert site.changes() == {}
    site.defaults.update(local_ssds=0, flavor="c3-standard-4", ignore_changes=["flavor"])
    assert site.changes() == {}


def test_what_cannot_launch_is_refused_while_the_node_still_runs(site):
    google = site.backend.google
    applied(site, volumes={"data": {"size": 5}})
    google.call("images.insert", body={"name": "bios"})
    google.call("images.insert", body={"name": "old", "deprecated": {"state": "OBSOLETE"}})
    big = dict.fromkeys("abc", "x" * 200000)

    for settings, message in [
        ({"image": "debian-cloud/debian-12-arm64"}, "X86_64 machine, and the image is for ARM64"),
        ({"image": "old"}, "It is OBSOLETE"),
        ({"image": "bios", "shielded": {"secure_boot": True}}, "does not boot by UEFI"),
        ({"flavor": "n4-standard-2", "local_ssds": 1}, "cannot have 1 local SSDs"),
        ({"flavor": "c4-standard-2", "boot_volume": {"type": "pd-ssd"}}, "takes no pd-ssd disk"),
        ({"flavor": "c3-standard-4", "generation": 1}, "no pd-standard disk, which data is"),
        ({"gpus": {"type": "nvidia-tesla-t4", "count": 8}}, "takes 4 of nvidia-tesla-t4 at most"),
        ({"gpus": "nvidia-tesla-t5"}, "Did you mean nvidia-tesla-t4"),
        ({"gpus": "nvidia-tesla-t4", "flavor": "n2-standard-2"}, "cannot be given GPUs"),
        ({"metadata": big, "generation": 1}, "Too much metadata"),
        ({"service_account": "builder"}, "known by its email address"),
        ({"shielded": {"vtpm": False}}, "needs the vTPM"),
        ({"volumes": {"data": {"size": 5, "iops": 4000}}}, "takes no iops"),
        ({"volumes": {"data": {"size": 5}, "b": {"snapshot": "s", "size": 5}}}, "takes 10 GiB"),
    ]:
        assert message in refusal(site, **settings)


def test_a_resize_that_cannot_work_says_to_replace(site):
    site.converge()
    for flavor, cause in [
        ("t2a-standard-2", "ARM64 machine"),
        ("n4-standard-2", "no pd-standard disk, which the node boots from"),
        ("a2-highgpu-1g", "cannot add, change or drop GPUs"),
    ]:
        text = refusal(site, flavor=flavor)
        assert cause in text and "--replace app-1" in text

    site.defaults["flavor"] = "n4-standard-2"
    site.converge(replace=["app-1"])
    assert name_of(disk_of(site, 0)["type"]) == "hyperdisk-balanced"


def test_a_new_disk_gets_a_type_that_its_machine_takes_and_is_tuned_in_place(site):
    site.sandbox.settings.quotas = {"HDB_TOTAL_GB": 100, "DISKS_TOTAL_GB": 0}
    site.defaults.update(flavor="n4-standard-2", volumes={"data": {"size": 50}})
    assert [(q.name, q.needed) for q in site.plan().quotas] == [("HDB_TOTAL_GB in us-east1", 60)]
    site.converge()
    before = disk_of(site, 1)
    assert name_of(before["type"]) == "hyperdisk-balanced"

    tuned = {"size": 50, "type": "hyperdisk-balanced", "iops": 5000, "throughput": 250}
    in_place(site, volumes={"data": tuned, "wal": tuned | {"size": 20}})

    for disk in disk_of(site, 1), disk_of(site, 2):
        assert (disk["provisionedIops"], disk["provisionedThroughput"]) == ("5000", "250")
    assert disk_of(site, 1)["id"] == before["id"]


def test_a_disk_that_was_never_attached_holds_no_data(site):
    site.defaults["volumes"] = {"data": {"size": 5}}
    site.sandbox.settings.quotas = {"INSTANCES": 0}
    assert site.try_apply(ignore_quota=True).failed
    site.sandbox.settings.quotas = {}

    applied(site, volumes={"data": {"size": 5, "type": "pd-ssd"}})

    assert name_of(disk_of(site, 1)["type"]) == "pd-ssd"
    in_place(site, volumes={})
    assert "holds data" in refusal(site, volumes={"data": {"size": 5, "type": "pd-balanced"}})


def test_a_disk_is_made_from_a_snapshot_and_outlasts_it(site):
    applied(site, volumes={"data": {"snapshot": "nightly"}})
    disk = disk_of(site, 1)
    assert (name_of(disk["sourceSnapshot"]), disk["sizeGb"]) == ("nightly", "10")

    site.stocks = False
    site.backend.google.call("snapshots.delete", snapshot="nightly")
    assert site.changes() == {}
    assert "Unknown snapshot weekly" in refusal(site, volumes={"data": {"snapshot": "weekly"}})


def test_machines_with_gpus_stop_for_maintenance(site):
    site.group("app", gpus="nvidia-tesla-t4")
    site.group("big", count=1, flavor="g2-standard-4")
    site.converge()

    for name, model in ("demo-app-1", "nvidia-tesla-t4"), ("demo-big-1", "nvidia-l4"):
        doc = instance(site, name)
        [gpu] = doc["guestAccelerators"]
        assert (name_of(gpu["acceleratorType"]), gpu["acceleratorCount"]) == (model, 1)
        assert doc["scheduling"]["onHostMaintenance"] == "TERMINATE"


def test_forwarding_and_shielding_are_set_at_birth_and_change_in_place(site):
    doc = applied(site, ip_forward=True, shielded={"secure_boot": True})
    assert doc["canIpForward"] and doc["shieldedInstanceConfig"]["enableSecureBoot"]

    doc = in_place(site, ip_forward=False, shielded={"integrity_monitoring": False})

    assert (doc["canIpForward"], doc["status"]) == (False, "RUNNING")
    assert doc["shieldedInstanceConfig"] == {
        "enableSecureBoot": True,
        "enableVtpm": True,
        "enableIntegrityMonitoring": False,
    }


def test_an_instance_with_deletion_protection_loses_nothing(site):
    site.group("app", count=2, floating_ip=True)
    site.converge()
    site.backend.google.call("instances.setDeletionProtection", zone=ZONE, resource="demo-app-2")
    site.group("app", count=1)
    with pytest.raises(
        FleetError, match=r"(?s)app-2/server cannot be deleted.*deletion protection"
    ):
        site.plan()

    site.group("app", count=2, deletion_protection=True)
    site.converge()
    assert instance(site)["deletionProtection"]
    site.group("app", deletion_protection=False)
    site.apply()
    site.destroy()
    assert not site.resource_counts()


def test_a_kept_boot_disk_returns_to_its_node_and_is_remade_only_with_consent(site):
    site.converge()
    first = disk_of(site, 0)["id"]
    doc = in_place(site, boot_volume={"delete_on_termination": False})
    assert not doc["disks"][0]["autoDelete"]

    assert applied(site, user_data="new")["id"] != doc["id"]
    assert disk_of(site, 0)["id"] == first

    assert "holds data" in refusal(site, image=site.backend.images[1])
    site.defaults["image"] = site.backend.images[1]
    site.converge(delete_data=True)
    assert "ubuntu" in disk_of(site, 0)["sourceImage"] and len(disks(site)) == 1

    site.apply(destroy=True)
    assert site.resource_counts() == {"disks": 1}
    site.converge()
    second = disk_of(site, 0)["id"]
    site.defaults["boot_volume"] = {}
    site.converge(delete_data=True)
    assert disk_of(site, 0)["id"] == second and instance(site)["disks"][0]["autoDelete"]
    site.apply(destroy=True)
    assert not site.resource_counts()


def test_subnets_for_other_purposes_do_not_make_a_network_ambiguous(site):
    site.load()
    for number, purpose in enumerate(("PRIVATE_SERVICE_CONNECT", "PRIVATE_NAT")):
        body = {"name": f"other-{number}", "network": "global/networks/front", "purpose": purpose}
        body["ipCidrRange"] = f"172.16.{number}.0/24"
        site.backend.google.call("subnetworks.insert", region="us-east1", body=body)

    assert "app-1/private_ip/front" in site.changes()
