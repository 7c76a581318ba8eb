"""A VPC that a release made gains neither NAT nor a change, in the cloud or in its export."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compatibility.test_upgrade import APPLY, assert_settled, write_fleet


@pytest.mark.parametrize("cloud", ["aws"])
def test_private_nodes_stay_as_they_are_and_new_ones_join_them(release, current, cloud):
    if not (release.folder / "src" / "fleetform" / "model" / "network.py").exists():
        pytest.skip("that release made no networks")
    write_fleet(cloud, count=1, nics=[{"network": "cluster"}])
    file = json.loads(Path("fleet.yaml").read_text())
    file["networks"] = {"cluster": {"cidr": "10.20.0.0/16", "gateway": True}}
    Path("fleet.yaml").write_text(json.dumps(file))
    release(*APPLY)
    release("export", "old")
    shutil.copytree("old", "new")

    assert_settled(current)

    file["groups"]["app"]["count"] = 2
    Path("fleet.yaml").write_text(json.dumps(file))
    assert {change["node"] for change in current.json("plan")["changes"]} == {"app-2"}
    current("export", "new", "--offline")
    text = Path("new", "main.tf").read_text()
    assert "aws_vpc" in text
    assert not any(word in text for word in ("aws_nat_gateway", "encrypted", "dns_hostnames"))
