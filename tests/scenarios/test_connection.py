"""A connection keeps nothing from one apply to the next."""

import pytest

from tests.scenarios.test_crashes import declare_every_kind


@pytest.mark.live_long
def test_apply_destroy_and_apply_on_one_connection(site):
    declare_every_kind(site)
    site.group("app", user_data_template="#!/bin/sh\necho {{ groups.app[0].ip }};")
    site.name_subnets()

    with site.connect() as connection:

        def apply(**intent):
            outcome = connection.apply(connection.plan(**intent))
            assert outcome.ok, outcome.failed
            site.backend.await_listings()

        apply()
        whole, first = site.resource_counts(), site.servers()["app-1"]
        apply(destroy=True, delete_data=True)
        assert not site.resource_counts()
        apply()
        assert connection.plan().is_empty
        ip = connection.outputs()["nodes"]["app-1"]["private_ips"][0]

    second = site.servers()["app-1"]
    assert site.resource_counts() == whole and second.id != first.id
    if site.sandbox:  # Real OpenStack shows user data to administrators only.
        assert f"echo {ip};" in site.backend.user_data(second)
