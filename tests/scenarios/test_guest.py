"""What a node's user data is told of its volumes and accounts. tests/guests boots it."""

import base64
import gzip
import re

import pytest

from fleetform import FleetError
from fleetform.engine import guest
from fleetform.spec.cloud_init.message import read_config
from tests.support.boot_commands import commands_in

pytestmark = pytest.mark.direct

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw/Ci/3R48MFRV"


def sent(site):
    return site.backend.user_data(site.servers()["db-1"])


def boot_commands(site):
    """Return the arguments of each of our boot commands."""
    return commands_in(sent(site))


def test_user_data_names_each_volume_by_a_path_that_never_moves(sandbox_site):
    site, cloud = sandbox_site, sandbox_site.backend.cloud
    volumes = {"wal": {"size": 10}, "data": {"size": 10, "mount": "/srv/data"}}
    template = "#!/bin/sh\necho {{ volumes.wal.id }} {{ volumes.wal.path }}\n"
    site.group("db", count=1, volumes=volumes, user_data_template=template)
    site.converge()

    id_, path = re.search(r"\necho (\S+) (\S+)\n", sent(site)).groups()
    live = {str(address): found.id for address, found in site.plan().seen.live.items()}
    assert id_ == live["db-1/volume/wal"]
    assert path == "/dev/disk/by-id/" + {
        "openstack": f"virtio-{id_[:20]}",
        "aws": f"nvme-Amazon_Elastic_Block_Store_{id_.replace('-', '')}",
        "gcp": "google-wal",
    }.get(cloud)
    mount, grow, *waits = boot_commands(site)
    assert grow == ["grow", "/srv/data", "0"]
    assert mount[:2] + mount[3:] == ["mount", "data", "/srv/data", "ext4", "new"]
    assert [wait[:2] for wait in waits] == [["await", "wal"]] * (cloud == "aws")

    site.group("db", volumes={"cache": {"size": 10}, **volumes})
    assert site.changes()["db-1/server"] == "update"
    site.converge(replace=["db-1"])
    assert f"echo {id_} {path}\n" in sent(site)
    assert boot_commands(site)[0] == [*mount[:-1], "old"]


def accounts(site):
    """Return how each account gets its uid: `always` by its name, or else counted out."""
    (command,) = boot_commands(site)
    return dict(account.split(":")[::2] for account in command[1:])


@pytest.mark.parametrize("cloud", ["openstack", "aws"])
def test_a_node_from_the_first_release_keeps_its_uids_as_names_come_and_go(
    site_on, monkeypatch, cloud
):
    site = site_on(cloud)
    site.group("db", count=1, volumes={"data": {"size": 1}}, ssh_keys={"bob": KEY})
    with monkeypatch.context() as release:
        release.setattr(guest._Accounts, "noted_on", lambda _, resource: resource)
        site.apply()
    assert site.changes() == {}

    site.group("db", ssh_keys={"amy": KEY, "bob": KEY})
    assert "uids" not in str(site.document()["notes"])
    site.converge()
    assert accounts(site) == {"amy": "always", "bob": "if-group"}

    site.backend.delete_server(site.servers()["db-1"])
    site.group("db", ssh_keys={"amy": KEY})
    site.converge()
    assert accounts(site) == {"amy": "always", "bob": "if-group"}
    assert {"name": "bob", "ssh_authorized_keys": []} in read_config(sent(site)).values["users"]


def test_broken_cloud_config_is_noted_for_a_new_server_and_replaces_none(site_on):
    site = site_on("openstack")
    site.group("db", count=1, user_data="#cloud-config\nruncmd: ls\n", volumes={"a": {"size": 1}})
    assert "runcmd is not a list" in str(site.document()["notes"])
    site.converge()

    site.group("db", user_data="#cloud-config\nruncmd: [ls\n")
    with pytest.raises(FleetError, match="not valid YAML"):
        site.plan()

    site.group("db", user_data="#cloud-config\nruncmd: [ls]\n", ssh_keys={"amy": KEY})
    site.converge()
    assert accounts(site) == {"amy": "always"}


def test_user_data_that_fits_only_gzipped_is_sent_so(site_on):
    site, text = site_on("aws"), "#!/bin/sh\n" + "echo hello\n" * 5000
    site.path.with_name("boot.gz").write_bytes(gzip.compress(text.encode()))
    site.group("db", count=1, user_data={"file": "boot.gz"})
    site.converge()

    ask = site.backend.ec2.describe_instance_attribute
    reply = ask(InstanceId=site.servers()["db-1"].id, Attribute="userData")
    assert gzip.decompress(base64.b64decode(reply["UserData"]["Value"])).decode() == text
