"""`init --from-cloud`: what it chooses, and the input that it refuses."""

import pytest

from fleetform.cli.app import run
from fleetform.clouds.openstack.survey import choose_flavor, choose_image
from fleetform.sandbox.openstack.seed import PUBLIC_KEY
from tests.terraform.support import Desk


def image(name, **more):
    return {
        "name": name,
        "status": "active",
        "visibility": "public",
        "min_ram": 0,
        "min_disk": 0,
    } | more


def flavor(name, ram, disk):
    return {"name": name, "ram": ram, "vcpus": 1, "disk": disk}


def test_the_image_is_a_current_plain_one_and_the_flavor_the_smallest_that_runs_it():
    names = ("cirros", "Debian 13", "Ubuntu 22.04", "Ubuntu 24.04", "Ubuntu 24.04 arm64")
    images = [*map(image, names), image("Ubuntu 26.04", status="queued")]
    flavors = [flavor("tiny", 512, 1), flavor("small", 2048, 20), flavor("big", 8192, 80)]

    assert choose_image(images)["name"] == "Ubuntu 24.04"
    assert choose_flavor(flavors, image("any"))["name"] == "small"
    assert choose_flavor(flavors, image("hungry", min_ram=4096))["name"] == "big"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--ssh-from 192.0.2.0/24", "--ssh-from goes with --from-cloud"),
        ("--from-cloud", "needs --ssh-from"),
        ("--from-cloud --ssh-from office", "office is not a CIDR"),
        ("--from-cloud --ssh-from 192.0.2.1", "No public key"),
        ("--from-cloud --ssh-from 192.0.2.1 --public-key private", "Not a public key"),
    ],
)
def test_bad_input_writes_nothing(options, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "private").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n")

    assert run(["init", "--sandbox", *options.split()]) == 1

    error = capsys.readouterr().err
    assert said in error and "hunter2" not in error
    assert [path.name for path in tmp_path.iterdir()] == ["private"]


def test_a_routed_network_of_the_project_is_used_with_the_usual_key(site_on, monkeypatch, capsys):
    desk = Desk(site_on("openstack"), monkeypatch, capsys)
    monkeypatch.setenv("HOME", str(desk.folder))
    (desk.folder / ".ssh").mkdir()
    (desk.folder / ".ssh" / "id_rsa.pub").write_text(f"{PUBLIC_KEY} me: #1\r\n")

    desk.run("init", "--from-cloud", "--ssh-from", "192.0.2.7")

    text = desk.site.path.read_text()
    assert "networks:" not in text and "192.0.2.7/32" in text and f"{PUBLIC_KEY} me: #1" in text
    desk.run("plan")
