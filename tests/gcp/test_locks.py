"""The lease and roll records of somebody who cannot make a health check."""

import pytest

from fleetform import FleetError
from fleetform.engine.calls import CloudError, Failure
from fleetform.model.address import Address
from fleetform.model.marks import Mark, to_text
from fleetform.sandbox.gcp.permissions import INSTANCE_ADMIN

LEASE = Mark("demo", "", Address("", "lease"), {"token": "theirs", "until": "9999999999"})


def on_locks(site, work):
    with site.connect() as connection:
        return connection.perform(lambda driver: work(driver.locks))


def test_an_instance_admin_builds_rolls_and_destroys(site, conditions):
    conditions.permissions = INSTANCE_ADMIN
    site.converge()
    old = site.servers()["app-1"].id
    site.apply(replace=["app-1"])
    assert site.servers()["app-1"].id != old
    site.destroy()
    assert not site.resource_counts()


def test_a_full_quota_of_health_checks_stops_nothing_and_having_no_place_is_explained(site):
    site.sandbox.settings.quotas = {"HEALTH_CHECKS": 0, "RESOURCE_POLICIES": 0}
    with pytest.raises(FleetError, match="lease needs a health check or a resource policy"):
        site.apply()

    site.sandbox.settings.quotas = {"HEALTH_CHECKS": 0}
    site.apply()
    assert site.resource_counts() == {"instances": 1, "disks": 1, "addresses": 1}


@pytest.mark.parametrize(("holder", "rival"), [(INSTANCE_ADMIN, None), (None, INSTANCE_ADMIN)])
def test_a_lease_in_either_place_keeps_out_a_run_that_uses_the_other(
    site, conditions, holder, rival
):
    conditions.permissions = holder
    on_locks(site, lambda locks: locks.add(LEASE))

    conditions.permissions = rival
    with pytest.raises(FleetError, match="Another run is changing fleet demo"):
        site.apply()


def test_a_record_in_a_policy_is_renewed_in_place_and_never_comes_back(site, conditions):
    conditions.permissions = INSTANCE_ADMIN

    async def story(locks):
        await locks.add(LEASE)
        [record] = await locks.fetch()
        for until in "12":
            await locks.rewrite(record, LEASE.noting(until=until))
        [renewed] = await locks.fetch()
        assert (renewed.id, renewed.mark.notes["until"]) == (record.id, "2")
        assert site.resource_counts() == {"resourcePolicies": 1}

        await locks.remove(record)
        await locks.add(LEASE)
        with pytest.raises(CloudError) as loss:
            await locks.rewrite(record, LEASE)
        assert loss.value.failure is Failure.MISSING
        await locks.remove(record)
        assert len(await locks.fetch()) == 1

    on_locks(site, story)


def test_a_record_that_an_earlier_release_left_in_a_policy_is_read(site):
    first = Mark("demo", "", Address("", "server_group", "record"), format=2)

    async def story(locks):
        name = f"{locks._prefix}lease-0000-000000"
        policy = {"name": name, "selfLink": f"projects/p/regions/r/resourcePolicies/{name}"}
        return locks.among([], [policy | {"description": to_text(first, to_text(LEASE))}])

    assert [record.mark for record in on_locks(site, story)] == [LEASE]
