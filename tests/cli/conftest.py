import json
from dataclasses import dataclass

import pytest

from fleetform.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """Everything that was printed, without its line breaks."""
        return " ".join(f"{self.out} {self.err}".split())


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder and with no terminal."""
    monkeypatch.chdir(tmp_path)
    for name in "FLEETFORM_SANDBOX_URL", "FLEETFORM_SANDBOX_DIR", "FORCE_COLOR", "NO_COLOR":
        monkeypatch.delenv(name, raising=False)

    def run(*args, status=0):
        result = Result(main([str(arg) for arg in args]), *capsys.readouterr())
        assert status is None or result.status == status, result.out + result.err
        assert "Unexpected" not in result.err or "--verbose" in args, result.err
        return result

    return run


@pytest.fixture
def shop(site_on):
    """Two nodes, not yet applied, on a sandbox that an independent client reads."""
    site = site_on("openstack")
    site.group("app", count=2)
    return site


@pytest.fixture
def cli(run, shop, monkeypatch):
    """Run a command on `shop` as its file now stands."""
    monkeypatch.setenv("FLEETFORM_SANDBOX_URL", shop.sandbox.url)

    def cli(*args, status=0):
        shop.load()
        return run(*args, status=status)

    return cli
