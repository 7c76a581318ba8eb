import pytest

pytest.register_assert_rewrite("tests.compatibility.versions")

from tests.compatibility.versions import RELEASES, Current, Release  # noqa: E402


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    with Release(request.param) as running:
        yield running


@pytest.fixture
def current():
    return Current()


@pytest.fixture(params=["openstack", "aws", "gcp"])
def cloud(request):
    return request.param


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """The fleet file is here, and the sandbox's data, which each version opens with its code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLEETFORM_SANDBOX_DIR", raising=False)
    monkeypatch.delenv("FLEETFORM_SANDBOX_URL", raising=False)
