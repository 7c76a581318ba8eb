"""How the system's ssh reaches a node, and checks its host key."""

import re

USER = re.compile(r"\w[\w.@-]*", re.ASCII)
# Set where a sandbox's addresses lead to real guests. It holds the name of their network
# namespace, as /proc/self/ns/net gives it.
GUESTS_VARIABLE = "FLEETFORM_GUESTS"


def host_key_options(server_id: str) -> dict[str, str]:
    """Learn a server's key at the first contact, and refuse it if it ever changes.

    The key is kept under the server's id, because a replaced node has a new key at its old address.
    """
    return {"HostKeyAlias": server_id, "StrictHostKeyChecking": "accept-new", "CheckHostIP": "no"}
