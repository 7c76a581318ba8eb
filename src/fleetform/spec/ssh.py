"""How the system's ssh is told to check a node's host key."""


def host_key_options(server_id: str) -> dict[str, str]:
    """Learn a server's key at the first contact, and refuse it if it ever changes.

    The key is kept under the server's id, because a replaced node has a new key at its old address.
    """
    return {"HostKeyAlias": server_id, "StrictHostKeyChecking": "accept-new", "CheckHostIP": "no"}
