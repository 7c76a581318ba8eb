"""Reads user data as cloud-init will, and adds the fleet's own settings to it."""

import gzip
from collections.abc import Collection, Mapping, Sequence

from fleetform.spec.cloud_init import accounts, message


def extended(
    user_data: str,
    ssh_keys: Mapping[str, Sequence[str]],
    numbered_users: Collection[str] = (),
    boot_commands: Sequence[list[str]] = (),
) -> str:
    """Return the user data with `ssh_keys`, and with the commands that mount its volumes."""
    if not (ssh_keys or numbered_users or boot_commands):
        return user_data
    own = message.read_config(user_data)
    additions, overrides = {}, {}
    if ssh_keys or numbered_users:
        accounts.check_templated(user_data, own, ssh_keys)
        additions = accounts.additions(own, ssh_keys, numbered_users)
        overrides = accounts.overrides(own, ssh_keys)
    if boot_commands:  # Before the accounts, whose homes may be on a volume.
        additions["bootcmd"] = [*boot_commands, *additions.get("bootcmd", ())]
    setting = "ssh_keys" if ssh_keys else "mount"
    return message.extend(user_data, own, additions, overrides, setting)


def with_released_keys(user_data: str, ssh_keys: Mapping[str, Sequence[str]]) -> str:
    """Return the text of the first release's exports. Terraform replaces a server for any other."""
    users = [{"name": name, "ssh_authorized_keys": keys} for name, keys in sorted(ssh_keys.items())]
    additions = {"users": [message.Bare(accounts.DEFAULT), *users]}
    return message.extend(user_data, message.Config(), additions, {}, "ssh_keys")


def packed(user_data: str, limit: int) -> bytes:
    """Return the bytes to send: gzipped, if only that fits and cloud-init will read them."""
    data = user_data.encode(errors="replace")
    if len(data) > limit and message.is_surely_for_cloud_init(user_data):
        return gzip.compress(data, mtime=0)
    return data
