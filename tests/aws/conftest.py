from urllib.parse import parse_qs

import pytest


@pytest.fixture
def site(site_on):
    return site_on("aws")


@pytest.fixture
def ec2(site):
    return site.backend.ec2


@pytest.fixture
def sent(site, monkeypatch):
    """The actions that reach the sandbox, in order."""
    actions, handle = [], site.sandbox.app.handle

    def noting(request):
        target = request.headers.get("x-amz-target", "").rpartition(".")[2]
        form = parse_qs(request.body.decode())
        actions.append(target or ("DryRun" if "DryRun" in form else form["Action"][0]))
        return handle(request)

    monkeypatch.setattr(site.sandbox.app, "handle", noting)
    return actions
