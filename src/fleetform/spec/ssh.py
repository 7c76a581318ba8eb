"""What ssh takes as a user or a jump host, and how it checks a host key."""

import re

# Values reach a shell through ssh, so only those that no program reads as syntax get through.
USER = re.compile(r"\w[\w.@-]*", re.ASCII)
NAME = re.compile(r"\w[\w.-]*", re.ASCII)
JUMP_HOST = re.compile(
    rf"((?P<user>{USER.pattern})@)?(?P<host>{NAME.pattern}|\[[0-9a-fA-F:]+\])"
    r"(:(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
# Set where a sandbox's addresses lead to real guests. It holds the name of their network
# namespace, as /proc/self/ns/net gives it.
GUESTS_VARIABLE = "FLEETFORM_GUESTS"
# The file for host keys, in place of the user's own. `sandbox guests` sets it.
KNOWN_HOSTS_VARIABLE = "FLEETFORM_KNOWN_HOSTS"


def host_key_options(server_id: str) -> dict[str, str]:
    """Learn a server's key at the first contact, and refuse it if it ever changes.

    The key is kept under the server's id, because a replaced node has a new key at its old address.
    """
    return {"HostKeyAlias": server_id, "StrictHostKeyChecking": "accept-new", "CheckHostIP": "no"}
