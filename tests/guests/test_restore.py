"""A restore, as the guest sees it."""

import pytest

from tests.support.guests import eventually

pytestmark = pytest.mark.guests


def test_restore_brings_back_a_deleted_file(etcd):
    server = etcd.outputs()["nodes"]["etcd-2"]["instance_id"]
    etcd.write_ssh_config()
    # A member must not forget what it has acknowledged, so it stays out from the snapshot on.
    etcd.ssh("etcd-2", "sudo sh -ec 'systemctl stop etcd; echo precious > /srv/etcd/file; sync'")
    etcd.run("snapshot", "etcd-2", "--name", "whole", "--yes")
    etcd.ssh("etcd-2", "sudo sh -ec 'rm /srv/etcd/file; touch /srv/etcd/later'")

    etcd.run("restore", "etcd-2", "--to", "whole", "--yes")

    look = "cat /srv/etcd/file; test ! -e /srv/etcd/later"
    assert eventually(lambda: etcd.ssh("etcd-2", look)) == "precious"
    assert etcd.outputs()["nodes"]["etcd-2"]["instance_id"] == server
    etcd.wait_until_healthy()
    etcd.run("plan", "--detailed-exitcode")
