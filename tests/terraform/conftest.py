import pytest

from tests.terraform.support import Desk


@pytest.fixture
def desk_on(site_on, monkeypatch, capsys):
    """`desk_on("aws")` is a site with the command line and OpenTofu beside it."""
    return lambda name: Desk(site_on(name), monkeypatch, capsys)
