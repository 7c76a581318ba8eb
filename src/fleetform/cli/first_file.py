"""The file that `init --from-cloud` writes: one that applies as it is."""

import getpass
import json
import re
from pathlib import Path
from typing import Any

from fleetform.cli import terminal
from fleetform.cli.common import Options, connected
from fleetform.cli.starter import SCHEMA_FILE
from fleetform.clouds import PROVIDERS
from fleetform.clouds.survey import OWN_NETWORK, Survey, Wishes
from fleetform.loading import load_edited
from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec import writer
from fleetform.spec.settings.base import KeyPath, ValidationError, cidr
from fleetform.spec.source import read_text

_KEYS = ("id_ed25519.pub", "id_ecdsa.pub", "id_rsa.pub")
_PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+( .*)?")


def first_file(
    options: Options,
    head: dict[str, Any],
    wishes: Wishes,
    ssh_from: list[str],
    key_file: Path | None,
) -> str:
    """Look at the project, and return the file's text. The user's input is checked first."""
    ranges, key, path = _ranges(ssh_from), _public_key(key_file), options.paths[0]
    head = {name: value for name, value in head.items() if value}
    empty = load_edited([path], {}, {path: json.dumps(head | {"nodes": {}})})
    look = PROVIDERS[empty.cloud].survey
    with connected(options, empty) as connection:
        survey = connection.perform(lambda driver: look(driver.client, wishes))
    text = _text(head | survey.head, survey, ranges, key)
    load_edited([path], {}, {path: text})
    for note in survey.notes:
        terminal.say(note, stderr=True)
    return text


def _ranges(given: list[str]) -> list[str]:
    if not given:
        cause = "The login node lets SSH in from there, and from nowhere else."
        fix = "Give your address or range, as in --ssh-from 198.51.100.0/24."
        raise FleetError(Problem("--from-cloud needs --ssh-from", cause, fix))
    try:
        return [cidr(each.strip()) for text in given for each in text.split(",")]
    except ValidationError as error:
        raise FleetError(*error.problems) from None


def _public_key(given: Path | None) -> str:
    usual = (Path.home() / ".ssh" / name for name in _KEYS)
    if not (path := given or next((each for each in usual if each.is_file()), None)):
        cause = f"~/.ssh has none of {', '.join(_KEYS)}."
        fix = "Make one with ssh-keygen, or name one with --public-key FILE."
        raise FleetError(Problem("No public key", cause, fix))
    if not _PUBLIC_KEY.fullmatch(key := read_text(path.expanduser()).strip()):
        cause, fix = "It is not one line in OpenSSH's format.", "Name the file that ends in .pub."
        raise FleetError(Problem("Not a public key", cause, fix, Location(str(path))))
    return key


def _user() -> str:
    """Return the name that `ssh` would use by itself, if an image can take it."""
    name = getpass.getuser()
    usable = re.fullmatch(r"[a-z][a-z0-9_-]{0,30}", name) and name not in ("root", "admin")
    return name if usable else "ops"


def _text(head: dict[str, Any], survey: Survey, ranges: list[str], key: str) -> str:
    login = {"count": 1, "floating_ip": survey.floating_ip, "allow": [{"port": 22, "from": ranges}]}
    workers = {"count": 2, "allow": [{"port": 22, "from": "login"}]}
    network = {name: value for name, value in (survey.network or {}).items() if value}
    defaults = {"ssh_keys": {_user(): key}, "rollout": {"ready": {"cloud_init": True}}}
    sections = {
        "networks": {OWN_NETWORK: network} if survey.network else None,
        "defaults": {**survey.defaults, **defaults},
        "groups": {"login": login, "worker": workers},
    }
    comments: dict[KeyPath, list[str]] = {
        (): [f"yaml-language-server: $schema={SCHEMA_FILE}"],
        ("defaults", "rollout", "ready"): ["A roll moves on only once a node has booted well."],
    }
    return writer.dump(head | sections, comments)
