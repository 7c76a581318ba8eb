"""User data as a message of parts: finding its cloud-config, and adding parts of ours."""

import base64
import email
import gzip
import json
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fleetform.spec.settings.base import refuse

# Fixed, so that the same input always gives the same text.
BOUNDARY = "==fleetform-user-data=="
# By default a later part's list would replace an earlier one's.
_APPEND = "list(append)+dict(no_replace,recurse_list)+str()"
_PREPEND = _APPEND.replace("append", "prepend")
_HEADER = re.compile(r"(?i)\s*(## ?template: ?jinja.*\n\s*)?#cloud-config(?![-\w])")
_MIME = re.compile(r"(?i)(content-type|mime-version):")
_TOP_KEY = re.compile(r"^([a-z_]+) *:", re.MULTILINE)


class Bare(str):
    """A word that is written without quotes."""


@dataclass
class Config:
    """The user's cloud-config parts, merged."""

    values: dict[str, Any] = field(default_factory=dict)
    templated: set[str] = field(default_factory=set)
    """The keys of parts that the guest renders with Jinja, whose values cannot be known here."""

    def has(self, key: str) -> bool:
        return key in self.values or key in self.templated


@dataclass
class Extension:
    """What we add to user data."""

    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Values in place of the user's own."""
    before: dict[str, list[Any]] = field(default_factory=dict)
    after: dict[str, list[Any]] = field(default_factory=dict)
    """Entries to put around those of the user's lists."""
    boot_hook: str = ""
    """A script that runs at each boot, before any cloud-config has been acted on."""


def is_for_cloud_init(user_data: str) -> bool:
    return bool(_MIME.match(user_data)) or user_data.lstrip()[:1] in ("", "#")


def is_surely_for_cloud_init(user_data: str) -> bool:
    """Other readers have first lines that start with # too, such as iPXE's #!ipxe."""
    return bool(_MIME.match(user_data) or _HEADER.match(user_data) or user_data.startswith("#!/"))


def is_jinja(part: str) -> bool:
    return part.lstrip().startswith("##")


def config_parts(user_data: str) -> Iterator[str]:
    """Yield each part that cloud-init takes for cloud-config."""
    if not _MIME.match(user_data):
        yield from [user_data] if _HEADER.match(user_data) else []
        return
    for part in email.message_from_bytes(user_data.encode(errors="replace")).walk():
        if isinstance(body := part.get_payload(decode=True), bytes):
            if "zip" in part.get_content_subtype():
                with suppress(OSError, EOFError, zlib.error):
                    body = gzip.decompress(body)
            text = body.decode(errors="replace")
            if part.get_content_type() == "text/cloud-config" or _HEADER.match(text):
                yield text


@lru_cache(maxsize=64)
def parse(part: str) -> Any:
    """Read YAML 1.1, as cloud-init does. Raises YAMLError. Do not modify the result."""
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)
    reader.allow_duplicate_keys = True
    # cloud-init takes the last of a repeated key, and ruamel would take the first.
    reader.constructor.check_mapping_key = lambda *_: True
    try:
        with warnings.catch_warnings(action="ignore"):
            return reader.load(part)
    except (ValueError, TypeError, RecursionError) as error:
        raise YAMLError(type(error).__name__) from None


def read_config(user_data: str) -> Config:
    config = Config()
    for part in config_parts(user_data):
        if is_jinja(part):
            config.templated.update(_TOP_KEY.findall(part))
            continue
        with suppress(YAMLError):  # cloud-init skips such a part too.
            values = parse(part) if isinstance(parse(part), dict) else {}
            how = str(values.get("merge_how") or values.get("merge_type"))
            for key, value in values.items():
                earlier = config.values.get(key)
                config.values[key] = value
                if isinstance(earlier, list) and isinstance(value, list):
                    if "append" in how:
                        config.values[key] = earlier + value
                    elif "prepend" in how:
                        config.values[key] = value + earlier
    return config


def extend(user_data: str, own: Config, ours: Extension, setting: str) -> str:
    """The user's text stays as it is, in a part of its own. `setting` is what asked for this."""
    if not (user_data.strip() or ours.before or ours.boot_hook):
        return _config(ours.after)
    if not is_for_cloud_init(user_data):
        raise refuse(
            f"{setting} cannot be added to this user data",
            "It needs cloud-init, whose user data starts with #cloud-config, #! or a MIME header.",
            "Add such a first line, or do it in the user data yourself.",
        )
    # Only a list can be appended to. cloud-init would drop our entries without a word.
    lists = {*ours.before, *ours.after}
    lone = {k: v for k, v in own.values.items() if k in lists and not isinstance(v, list)}
    overrides = {**{key: [value] if value else [] for key, value in lone.items()}, **ours.overrides}
    # A MIME message is a part as it stands. Of other text, cloud-init reads the first line.
    parts = []
    if user_data.strip():
        parts.append(user_data if _MIME.match(user_data) else _part("text/plain", user_data))
    if overrides:
        parts.append(_part("text/cloud-config", _config(overrides)))
    for entries, how in (ours.before, _PREPEND), (ours.after, _APPEND):
        if entries:
            parts.append(_part("text/cloud-config", _config({**entries, "merge_how": how})))
    if ours.boot_hook:
        parts.append(_part("text/cloud-boothook", ours.boot_hook))
    boundary = BOUNDARY
    while any(boundary in part for part in parts):
        boundary += "="
    head = f'Content-Type: multipart/mixed; boundary="{boundary}"\nMIME-Version: 1.0\n'
    return head + "".join(f"\n--{boundary}\n{part}" for part in parts) + f"\n--{boundary}--\n"


def _config(values: Mapping[str, Any]) -> str:
    def flow(value: Any) -> str:
        if isinstance(value, Bare):
            return value
        return json.dumps(value, ensure_ascii=False, default=str)

    lines = ["#cloud-config"]
    for key, value in values.items():
        if value and isinstance(value, list):
            lines += [f"{key}:", *(f"  - {flow(entry)}" for entry in value)]
        else:
            lines.append(f"{key}: {flow(value)}")
    return "\n".join(lines) + "\n"


def _part(kind: str, body: str) -> str:
    head = f'Content-Type: {kind}; charset="utf-8"\n'
    if body.isascii():
        return f"{head}\n{body}"
    encoded = base64.encodebytes(body.encode()).decode()
    return f"{head}Content-Transfer-Encoding: base64\n\n{encoded}"
