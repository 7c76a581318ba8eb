import pytest

from tests.support.machines import Machines

CONFIG = "/srv/app/app.conf"
# The service reads its file as it starts, and is ready if that does not say "broken".
START = f"cp {CONFIG} /srv/running; echo start >>/srv/starts"


def _cluster(site, monkeypatch):
    site.file["vars"] = {"memory": "4MB"}
    file = {"template": "work_mem = {{ vars.memory }}\n", "restart": START}
    rollout = {"ready": {"ssh": "! grep broken /srv/running"}, "timeout": "3s"}
    site.group("db", count=3, ssh={"user": "debian"}, files={CONFIG: file}, rollout=rollout)
    site.machines = Machines(site, monkeypatch)
    site.files, site.vars = site.file["groups"]["db"]["files"], site.file["vars"]
    site.config, site.rollout = site.files[CONFIG], site.file["groups"]["db"]["rollout"]
    return site


@pytest.fixture
def everywhere(sandbox_site, monkeypatch):
    """Three nodes with one file and one service, still to be applied, on each sandbox."""
    return _cluster(sandbox_site, monkeypatch)


@pytest.fixture
def cluster(site_on, monkeypatch):
    """The same on one sandbox, for what no cloud has a part in."""
    return _cluster(site_on("openstack"), monkeypatch)
