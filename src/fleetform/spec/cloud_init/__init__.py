"""Reads user data as cloud-init will, and adds the fleet's own settings to it."""

from collections.abc import Mapping, Sequence

from fleetform.spec.cloud_init import accounts, message


def with_keys(user_data: str | None, ssh_keys: Mapping[str, Sequence[str]]) -> str:
    own = message.read_config(user_data or "")
    accounts.check_templated(user_data or "", own, ssh_keys)
    additions = accounts.additions(own, ssh_keys, sorted(ssh_keys))
    overrides = accounts.overrides(own, ssh_keys)
    return message.extend(user_data or "", own, additions, overrides, "ssh_keys")
