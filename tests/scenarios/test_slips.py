"""No server is built with a likely slip, and a fleet that runs with one stays manageable."""

import pytest

from fleetform import FleetError
from fleetform.clouds import shared

pytestmark = pytest.mark.direct


def test_a_mount_over_a_system_folder_stops_only_the_building_of_servers(sandbox_site, monkeypatch):
    site = sandbox_site
    site.group("app", count=2, volumes={"data": {"size": 10, "mount": "/etc"}})
    with pytest.raises(FleetError) as refusal:
        site.apply()
    assert [each.summary for each in refusal.value.problems] == ["Cannot mount on /etc"]
    assert site.resource_counts() == {}

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(shared, "slips", lambda node: ())
        site.apply()

    site.group("app", metadata={"team": "red"})
    site.converge()
    with pytest.raises(FleetError, match="Cannot mount on /etc"):
        site.plan(replace=["app-1"])
    site.destroy()
    assert site.resource_counts() == {}


def test_a_mount_on_googles_debian_is_refused(site_on):
    site = site_on("gcp")
    del site.defaults["verbatim"]
    site.group("app", count=1, volumes={"data": {"size": 10, "mount": "/srv/data"}})

    with pytest.raises(FleetError, match="mount needs cloud-init"):
        site.plan()

    site.group("app", image="ubuntu-os-cloud/ubuntu-2204-lts")
    site.converge()
