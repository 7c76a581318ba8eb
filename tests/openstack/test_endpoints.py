"""Finding a service's endpoint outlasts a bad moment."""

import pytest

from fleetform.sandbox import Fault


@pytest.mark.parametrize("times", [1, 2, 3])
def test_a_failed_version_discovery_is_tried_again(site_on, times):
    site = site_on("openstack")
    site.group("app", count=1)
    site.load()
    fault = site.sandbox.inject(Fault("error", "GET", "^/image/?$", times=times))

    assert site.plan().changes
    assert fault.fired
