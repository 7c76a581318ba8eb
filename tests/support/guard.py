"""Keep tests on loopback. The folder `guarded` does the same for Python subprocesses and ssh."""

import ipaddress
import os
import sys
import tempfile
from pathlib import Path

GUEST_RANGES = [ipaddress.ip_network(block) for block in ("10.0.0.0/8", "203.0.113.0/24")]
GUARDED = Path(__file__).with_name("guarded")
attempts = []


class LeftLoopback(RuntimeError):
    pass


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def is_among_guests():
    """Whether we are in the closed namespace of `sandbox guests`."""
    namespace = os.environ.get("FLEETFORM_GUESTS")
    return bool(namespace) and namespace == os.readlink("/proc/self/ns/net")


def is_guest(host):
    if not is_among_guests():
        return False
    try:
        return any(ipaddress.ip_address(host) in block for block in GUEST_RANGES)
    except ValueError:
        return False


def audit(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not is_loopback(host) and not is_guest(host):
        # SDKs swallow errors, so the attempt is also recorded for the test to fail on.
        attempts.append(host)
        raise LeftLoopback(f"a test tried to reach {host}")


def install():
    sys.addaudithook(audit)


def take_attempts():
    """Return the hosts that were refused since the last call."""
    hosts, attempts[:] = list(attempts), []
    if (by_ssh := Path(os.environ["GUARD_SSH_ATTEMPTS"])).exists():
        hosts += by_ssh.read_text().split()
        by_ssh.unlink()
    return hosts


def isolate_environment():
    """Hide the developer's credentials and proxies, and switch the SDKs' metadata lookups off."""
    for name in list(os.environ):
        if name.startswith(("OS_", "AWS_", "GOOGLE_", "CLOUDSDK_")) or name.lower().endswith(
            "_proxy"
        ):
            del os.environ[name]
    os.environ.update(
        OS_CLIENT_CONFIG_FILE=str(Path(__file__).with_name("no-clouds.yaml")),
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_GCE_CHECK="true",
        FLEETFORM_SANDBOX_HOOKS="1",  # The tests' own hooks touch only their own folders.
        CLOUDSDK_CONFIG=os.devnull,
        PYTHONPATH=str(GUARDED),
        GUARD_SSH_ATTEMPTS=str(Path(tempfile.gettempdir(), f"fleetform-guard-{os.getpid()}")),
    )
    if not is_among_guests():
        os.environ["PATH"] = f"{GUARDED}{os.pathsep}{os.environ['PATH']}"
