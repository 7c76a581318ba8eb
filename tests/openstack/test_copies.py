"""A volume that bears our mark twice."""

import time

import pytest

from fleetform import FleetError
from tests.backends.openstack import until


@pytest.fixture
def site(site_on):
    site = site_on("openstack")
    site.group("db", count=1, volumes={"data": {"size": 1}})
    site.converge()
    return site


def copy_mark(site):
    cinder = site.backend.sdk.block_storage
    (original,) = cinder.volumes()
    cinder.create_volume(size=1, description=original.description)
    return original.id


def test_the_twin_that_a_lost_reply_left_is_removed(site):
    original = copy_mark(site)

    site.converge(allow_destroy=False)

    assert [volume.id for volume in site.backend.sdk.block_storage.volumes()] == [original]


def test_a_volume_restored_later_with_our_mark_is_never_cleaned_up(site, monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 1800)
    copy_mark(site)

    with pytest.raises(FleetError, match="db-1/volume/data has been copied"):
        site.try_apply()

    assert site.resource_counts()["volumes"] == 2


def test_two_restores_of_a_deleted_volume_are_not_taken_for_a_lost_reply(site):
    cinder = site.backend.sdk.block_storage
    (original,) = cinder.volumes()
    backup = cinder.create_backup(volume_id=original.id, force=True)
    until(lambda: cinder.get_backup(backup.id).status == "available")
    site.destroy()
    for _ in range(2):
        body = {"size": 1, "backup_id": backup.id, "description": original.description}
        assert cinder.post("/volumes", json={"volume": body}, microversion="3.47").ok
    until(lambda: all(volume.status == "available" for volume in cinder.volumes()))

    with pytest.raises(FleetError, match="db-1/volume/data has been copied"):
        site.plan()
