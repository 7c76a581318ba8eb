import pytest


@pytest.fixture
def site(site_on):
    """A one-node fleet on the Compute emulator, not yet applied."""
    site = site_on("gcp")
    site.group("app", count=1)
    return site


@pytest.fixture
def conditions(site):
    return site.sandbox.app.cloud.conditions
