import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

import pytest

# Without bytecode on disk, each worker and each subprocess would compile all of fleetform.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from tests.gcp import judge  # noqa: E402
from tests.support import guard, sdk_tables  # noqa: E402

# Read before the environment is cleared. `lab/lab up` writes this file.
LAB_CLOUDS = (
    Path(os.environ.get("LAB_HOME") or "~/.cache/openstack-lab").expanduser() / "clouds.yaml"
)

guard.isolate_environment()
guard.install()
# The secrets that the examples take from the environment.
for _name in ["PG_APP_PASSWORD", "PG_REPLICATION_PASSWORD", "ETCD_CA", "ETCD_CERT", "ETCD_KEY"]:
    os.environ[_name] = f"the value of {_name.lower()}"
judge.install()
sdk_tables.share()
# A shell starts background jobs with SIGINT ignored, which our subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(100_000, 20, 100)  # The collector would spend its time on the SDKs' models.

SANDBOXES = ["openstack", "aws", "gcp"]
# These variants differ in what the SDK discovers, which the direct route passes by.
NEED_HTTP = ("old-release", "minimal")
LAB = pytest.param("lab", marks=pytest.mark.live)


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    attempts = guard.take_attempts()
    assert not attempts, f"the test tried to reach {attempts}"


@pytest.fixture(autouse=True)
def keeps_to_googles_api():
    yield
    faults, judge.faults[:] = list(judge.faults), []
    assert not faults, faults


@pytest.fixture(autouse=True)
def lab_credentials(request, monkeypatch):
    if request.node.get_closest_marker("live"):
        assert LAB_CLOUDS.exists(), "The lab is not there. Run scripts/test-live."
        monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(LAB_CLOUDS))


def pytest_addoption(parser):
    parser.addoption("--variant", default="", help="run on this variant of the sandboxes")
    parser.addoption("--http", action="store_true", help="run `direct` tests through the SDKs too")


def pytest_collection_finish():
    gc.freeze()  # The modules and the tests last to the end, so no collection need walk them.


def _site(request, name, folder, variant=None):
    from fleetform.sandbox import variants_of
    from tests.support.site import Site

    variant = request.config.getoption("--variant") if variant is None else variant
    if variant and (name == "lab" or variant not in variants_of(name)):
        pytest.skip(f"{name} has no variant {variant}")
    with import_module(f"tests.backends.{name}").Backend(variant) as backend:
        is_direct = request.node.get_closest_marker("direct") and not request.config.getoption(
            "--http"
        )
        if is_direct and backend.sandbox and variant not in NEED_HTTP:
            backend.connect_directly()
        site = Site(backend, folder)
        yield site
        if not backend.sandbox:
            site.clean_up()


@pytest.fixture(params=[*SANDBOXES, LAB])
def site(request, tmp_path, lab_credentials):
    """A fleet file and a cloud to run it on: each sandbox, and real OpenStack."""
    yield from _site(request, request.param, tmp_path)


@pytest.fixture(params=SANDBOXES)
def sandbox_site(request, tmp_path):
    """For tests that inject faults, or are too long for the lab."""
    yield from _site(request, request.param, tmp_path)


@pytest.fixture(params=["openstack", LAB])
def openstack_site(request, tmp_path, lab_credentials):
    yield from _site(request, request.param, tmp_path)


@pytest.fixture
def site_on(request, tmp_path, lab_credentials):
    """For tests of one cloud: `site_on("aws")`, or `site_on("openstack", "routed")`."""
    sites = []

    def start(name, variant=None):
        sites.append(_site(request, name, tmp_path, variant))
        return next(sites[-1])

    yield start
    for each in sites:
        next(each, None)
