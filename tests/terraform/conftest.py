import pytest

from tests.terraform.support import Desk


@pytest.fixture
def desk_on(site_on, monkeypatch, capsys):
    """`desk_on("aws")` is a site with the command line and OpenTofu beside it."""
    desks = []

    def start(name):
        desks.append(Desk(site_on(name), monkeypatch, capsys))
        return desks[-1]

    yield start
    for desk in desks:
        if desk.used_tofu and desk.backend.cloud == "gcp":
            desk.backend.judge.faults.clear()  # The provider's requests are not ours to judge.
