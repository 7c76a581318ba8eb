"""Adds SSH keys to a node's user data, in a way that cloud-init merges with the user's own."""

import base64
import json
import re
from collections.abc import Mapping, Sequence

from fleetform.spec.settings.base import refuse

# Fixed, so that the same input always gives the same text.
BOUNDARY = "==fleetform-user-data=="
# By default a later part's `users` would replace an earlier one's.
_MERGE = "list(append)+dict(no_replace,recurse_list)+str()"


def with_keys(user_data: str | None, ssh_keys: Mapping[str, Sequence[str]]) -> str:
    # Any `users` list drops the image's own user, unless it names "default".
    users = ["default"] + [
        json.dumps({"name": user, "ssh_authorized_keys": keys}, ensure_ascii=False)
        for user, keys in sorted(ssh_keys.items())
    ]
    config = "#cloud-config\nusers:\n" + "".join(f"  - {user}\n" for user in users)
    if not user_data or not user_data.strip():
        return config
    if re.match(r"(?i)(content-type|mime-version):", user_data):
        own = user_data  # A MIME message is a part as it stands; cloud-init walks nested ones.
    elif user_data.lstrip().startswith("#"):
        own = _part("text/plain", user_data)  # cloud-init tells the type by the first line.
    else:
        raise refuse(
            "ssh_keys cannot be added to this user data",
            "They need cloud-init, whose user data starts with #cloud-config, #! or a MIME header.",
            "Add such a first line, or put the keys in the user data yourself.",
        )
    boundary = BOUNDARY
    while boundary in own:
        boundary += "="
    parts = own, _part("text/cloud-config", f'{config}merge_how: "{_MERGE}"\n')
    head = f'Content-Type: multipart/mixed; boundary="{boundary}"\nMIME-Version: 1.0\n'
    return head + "".join(f"\n--{boundary}\n{part}" for part in parts) + f"\n--{boundary}--\n"


def _part(kind: str, body: str) -> str:
    head = f'Content-Type: {kind}; charset="utf-8"\n'
    if body.isascii():
        return f"{head}\n{body}"
    encoded = base64.encodebytes(body.encode()).decode()
    return f"{head}Content-Transfer-Encoding: base64\n\n{encoded}"
