from pathlib import Path
from textwrap import dedent

import pytest

from fleetform.loading import load
from fleetform.model.problems import FleetError

DEFAULTS = {
    "openstack": "{flavor: small, image: jammy, nics: [{network: private}]}",
    "aws": "{flavor: t3.micro, image: ami-123, nics: [{subnet: private}]}",
    "gcp": "{flavor: e2-small, image: debian, zone: us-east1-b, nics: [{network: private}]}",
}


class Files:
    """Fleet files in the working folder."""

    def write(self, text, name="fleet.yaml"):
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    def fleet(self, body, cloud="openstack"):
        """Write a file whose first three lines make any node in `body` complete."""
        head = f"fleet: demo\ncloud: {cloud}\ndefaults: {DEFAULTS[cloud]}\n"
        return self.write((head + dedent(body).lstrip("\n")).encode())

    def load(self, body, cloud="openstack", **vars):
        return load([self.fleet(body, cloud)], vars)

    def node(self, settings, cloud="openstack"):
        return self.load(f"nodes:\n  web: {{{settings}}}\n", cloud).nodes()["web"]

    def problems(self, *paths, **vars):
        with pytest.raises(FleetError) as caught:
            load(paths, vars)
        assert all(p.at and p.cause and p.fix for p in caught.value.problems)
        return caught.value.problems

    def problem(self, body, cloud="openstack"):
        (only,) = self.problems(self.fleet(body, cloud))
        return only


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Files()


@pytest.fixture(
    params=sorted(Path(__file__).parents[2].glob("examples/*.yaml")), ids=lambda p: p.stem
)
def example(request):
    return request.param
