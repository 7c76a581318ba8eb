"""Finds the mistakes in cloud-config that cloud-init would only log, on a node already built.

Messages quote no value, since user data holds secrets.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from ruamel.yaml.error import YAMLError

from fleetform.model.problems import Problem
from fleetform.spec.cloud_init.message import config_parts, is_jinja, parse

_LISTS = ("bootcmd", "runcmd", "write_files", "mounts", "fs_setup")
# The common keys only. Images and releases add others, so just a near miss is a mistake.
_COMMON_KEYS = (
    *_LISTS,
    *("packages", "package_update", "package_upgrade", "users", "ssh_authorized_keys"),
    *("disk_setup", "hostname", "timezone", "final_message", "power_state", "chpasswd"),
)
_LOOKALIKES = ("user", "apt_update", "apt_upgrade")
_MISSPELLED_HEADER = re.compile(r"(?i)[\s\ufeff]*#? *cloud[-_ ]?(config|init) *\r?\n")


def mistakes(user_data: str) -> Iterator[Problem]:
    parts = list(config_parts(user_data))
    if not parts and _MISSPELLED_HEADER.match(user_data):
        cause = "cloud-init would not know it for cloud-config, and would ignore all of it."
        yield Problem("The user data's first line is misspelled", cause, "Write #cloud-config.")
    for part in parts:
        if not is_jinja(part):
            yield from _part_mistakes(part)


def _part_mistakes(part: str) -> Iterator[Problem]:
    ignored = "cloud-init would ignore all of it."
    try:
        config = parse(part)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at its line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        fix = "Check the indentation there, and quote text that holds ': ' or starts with a sign."
        yield Problem(f"The cloud-config is not valid YAML{where}", ignored, fix)
        return
    if config is not None and not isinstance(config, dict):
        fix = "Write keys such as `runcmd:`, with a space or a new line after the colon."
        yield Problem("The cloud-config is not a map of keys", ignored, fix)
        return
    for key, value in (config or {}).items():
        yield from _key_mistakes(str(key), value)


def _key_mistakes(key: str, value: Any) -> Iterator[Problem]:
    if key not in (*_COMMON_KEYS, *_LOOKALIKES):
        for near in get_close_matches(key.lower(), _COMMON_KEYS, n=1, cutoff=0.88):
            cause = "cloud-init would ignore it."
            yield Problem(
                f"The cloud-config has an unknown key {key}", cause, f"Did you mean {near}?"
            )
    elif key in _LISTS and value and not isinstance(value, list):
        cause = "cloud-init would fail on it."
        yield Problem(
            f"The cloud-config's {key} is not a list", cause, "Start each entry with '- '."
        )
    elif key in ("bootcmd", "runcmd"):
        for number, command in enumerate(value or (), 1):
            if not isinstance(command, str | list | None):
                cause = "YAML reads it as something else, and cloud-init would run none of them."
                summary = f"Command {number} of the cloud-config's {key} is not text"
                yield Problem(summary, cause, "Put it in quotes.")
