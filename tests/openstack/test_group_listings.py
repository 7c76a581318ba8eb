"""A group that rolls lists its own servers by name, and still sees each of them as it is."""

import logging

import pytest

from tests.scenarios.test_operations import done

pytestmark = pytest.mark.live_long


@pytest.mark.parametrize("meddling", ["rename", "stop"])
def test_a_renamed_server_is_found_and_a_stopped_one_holds_the_roll(
    openstack_site, caplog, meddling
):
    site = openstack_site
    site.group("web", count=5, rollout={"ready": "true", "timeout": "20s"})
    site.group("api", count=5)
    site.converge()
    last, meddled = site.servers()["web-5"], []

    def listener(event):
        site.events.append(event)
        if done(site, "restart") and not meddled:
            meddled.append(meddling)
            if meddling == "rename":
                site.backend.sdk.compute.update_server(last.id, name="other")
            else:
                site.backend.stop_server(last)

    site.events.clear()
    with site.connect() as connection, caplog.at_level(logging.DEBUG):
        plan = connection.plan_reboot(["web-1", "web-2"])
        outcome = connection.apply(plan, allow_destroy=True, listener=listener)

    assert f"name=%5E{site.name}-web-" in caplog.text
    assert done(site, "restart") == (["web-1", "web-2"] if meddling == "rename" else ["web-1"])
    assert outcome.ok == (meddling == "rename")
