"""Protocols by number, `mtu` and `default_tags`."""

import pytest

from fleetform import FleetError
from tests.gcp.test_ownership import BALANCER
from tests.gcp.traffic import gets_in
from tests.scenarios.test_consent import refused
from tests.scenarios.test_crashes import limp
from tests.scenarios.test_snapshots import DATA, run

pytestmark = pytest.mark.direct

LISTS = (
    *(f"{name}.aggregatedList" for name in ("instances", "disks", "addresses")),
    "globalForwardingRules.list",
)


def declare(site):
    site.file["networks"] = {"own": {"cidr": "10.20.0.0/16", "mtu": 8896}}
    site.file["default_tags"] = {"team": "data", "tier": "one"}
    site.file["load_balancers"] = {"gate": BALANCER}
    site.defaults["nics"] = [{"network": "own"}]
    site.group("app", volumes=DATA, floating_ip=True, allow=[{"protocol": 112, "from": "db"}])
    site.group("db", count=1, boot_volume={"size": 10, "delete_on_termination": False})


def labels(site, methods=LISTS):
    """Return, by name, the labels of all that can have some, without the marks."""
    return {
        doc["name"]: {k: v for k, v in doc.get("labels", {}).items() if "fleetform-" not in k}
        for method in methods
        for doc in site.backend.google.all(method)
    }


def test_a_protocol_by_number_and_the_mtu_take_effect(site):
    declare(site)
    site.converge()

    assert gets_in(site, "db-1", "app-1", 0, protocol="112")
    assert not gets_in(site, "db-1", "app-1", 22)
    [network] = [d for d in site.backend.google.all("networks.list") if "demo" in d["name"]]
    assert network["mtu"] == 8896
    site.file["networks"]["own"]["mtu"] = 1500
    refused(site, "Its mtu is 8896.*another name")
    del site.file["networks"]["own"]["mtu"]
    assert site.changes() == {}


def test_default_tags_label_all_that_can_be_and_follow_the_file(site):
    declare(site)
    limp(site)
    run(site, "snapshot", "app", name="a")
    made = labels(site, (*LISTS, "snapshots.list"))
    assert len(made) == 12 and all(each == site.file["default_tags"] for each in made.values())

    google = site.backend.google
    for disk in google.all("disks.aggregatedList"):
        body = {"labels": disk["labels"] | {"theirs": "x"}}
        body["labelFingerprint"] = disk["labelFingerprint"]
        google.call("disks.setLabels", zone="us-east1-b", resource=disk["name"], body=body)
    site.file["default_tags"] = {"team": "web"}
    site.group("db", labels={"team": "own"})
    site.converge(max_effect="none")

    disks = labels(site, ["disks.aggregatedList"])
    assert list(disks.values()) == [{"team": "web", "theirs": "x"}] * 3
    others = {name: each for name, each in labels(site).items() if name not in disks}
    assert others.pop("demo-db-1") == {"team": "own"}
    assert list(others.values()) == [{"team": "web"}] * 7


def test_instances_and_disks_are_labelled_by_the_request_that_makes_them(site):
    declare(site)
    site.apply()
    relabelled = [path for _, path in site.sandbox.requests if path.endswith("/setLabels")]
    assert relabelled and not any("/zones/" in path for path in relabelled)


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        ({"Team": "a"}, "Invalid label Team"),
        ({"team": "a b"}, "Invalid label team"),
        ({"fleetform-role": "a"}, "is reserved"),
        ({f"k{number}": "" for number in range(33)}, "Too many default_tags"),
    ],
)
def test_default_tags_that_are_no_labels_are_refused(site, tags, said):
    site.file["default_tags"] = tags
    with pytest.raises(FleetError, match=said):
        site.load()
