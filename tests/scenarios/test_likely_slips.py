"""What a slip in the file must not do, on every cloud."""

import pytest

from tests.scenarios.test_consent import refused
from tests.scenarios.test_effects import pooled

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw/Ci/3R48MFRV example"


def test_a_forgotten_overlay_clears_no_protection(sandbox_site):
    site = sandbox_site
    site.group("app", count=1, volumes={"data": {"size": 10}})
    guards = dict.fromkeys(site.load().nodes()["app-1"].settings.guards, True)
    site.group("app", **guards)
    pooled(site, "app")
    balancer = site.file["load_balancers"]["front"]
    balancer["protect"] = True
    site.converge()

    site.file["groups"]["app"] = {"count": 1, "volumes": {"data": {"size": 10}}}
    del balancer["protect"]
    assert site.changes() == {}
    site.group("app", metadata={"edited": "yes"})
    site.converge()

    refused(site, "app-1/server is protected", destroy=True)
    refused(site, "Balancer front is protected", destroy=True)
    site.group("app", protect=False)
    balancer["protect"] = False
    site.converge()
    if len(guards) > 1:
        refused(site, "(termination|deletion)_protection: false", destroy=True)
        site.group("app", **dict.fromkeys(guards, False))
        site.converge()
    site.destroy()
    assert not site.resource_counts()


def test_a_nic_moves_to_another_network_unread_but_a_mistyped_key_does_not(sandbox_site):
    site = sandbox_site
    first, second = site.backend.nics[:2]
    site.group("app", count=1, nics=[first])
    site.converge()

    site.group("app", nics=[first | {"key": "fornt"}])
    if site.changes():  # Google's NICs are fields of the server, and have no names there.
        refused(site, "on fornt", reviewed=False)

    site.group("app", nics=[second])
    site.converge(reviewed=False)


@pytest.mark.parametrize("own", [{}, {"user_data": "#!/bin/sh\n"}])
def test_a_replacement_for_ssh_keys_is_blamed_on_them(site_on, own):
    site = site_on("openstack")
    site.group("app", count=1, volumes={"data": {"size": 1}}, **own)
    site.converge()

    site.group("app", ssh_keys={"amy": KEY})
    server, *others = site.document()["changes"]

    assert server["reason"] == "ssh_keys changed"
    assert [field["name"] for field in server["fields"]] == ["ssh_keys"]
    assert "uids" not in str(others)
