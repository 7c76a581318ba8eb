"""Stands before every Compute emulator of this process, and refuses what Google's API forbids.

It also notes the permissions that the driver's requests need. One that the manual lacks is a fault.
"""

from functools import cache
from urllib.parse import unquote

from fleetform.sandbox import HttpError
from fleetform.sandbox.gcp import ROOT, App, permissions
from tests.gcp.discovery import reply_faults, request_faults

# tests/conftest.py fails the test that leaves a fault here, even if the driver got over it.
faults = []
needed = set()


@cache
def install():
    handle = App.handle

    def judged(app, request):
        if request.path.startswith(ROOT):
            _judge(app, request)
        return handle(app, request)

    App.handle = judged


def _judge(app, request):
    client = request.headers.get("user-agent", "")
    if "Terraform" in client:  # The provider sends Google what the document does not allow.
        return
    if found := list(request_faults(request)):
        faults.extend(found)
        raise HttpError(400, f"Invalid request: {found[0]}", "invalid")
    if client.startswith("fleetform"):
        wanted = permissions.needed(app.cloud, request, unquote(request.path.removeprefix(ROOT)))
        needed.update(wanted)
        faults.extend(f"compute.{each} is undocumented" for each in wanted - permissions.DOCUMENTED)


def watch_replies(sandbox):
    """Check this sandbox's replies too. They are much larger than requests, so that costs more."""
    handle = sandbox.app.handle

    def watched(request):
        try:
            response = handle(request)
        except HttpError:
            raise
        except Exception as error:
            faults.append(f"{request.method} {request.path} broke the sandbox: {error!r}")
            raise
        if request.path.startswith(ROOT):
            faults.extend(reply_faults(request, response.body))
        return response

    sandbox.app.handle = watched
