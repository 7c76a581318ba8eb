"""The marks of files on real OpenStack. A stand-in for ssh plays the machines."""

import pytest

from tests.files.conftest import _cluster

pytestmark = pytest.mark.live


def test_real_nova_remembers_which_files_were_sent(site_on, monkeypatch):
    site = _cluster(site_on("lab"), monkeypatch)
    site.converge()
    before = {node: server.id for node, server in site.servers().items()}
    site.vars["memory"] = "8MB"

    site.converge()

    assert site.machines.read("/srv/running") == dict.fromkeys(before, "work_mem = 8MB\n")
    assert {node: server.id for node, server in site.servers().items()} == before
