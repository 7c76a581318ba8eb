"""Checks of request bodies. A rule says whether a value is acceptable."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Call

Rule = Callable[[Any], bool]
Rules = Mapping[str, Rule]


def checked(body: Any, rules: Rules, required: Iterable[str] = (), *, strict: bool = True) -> Doc:
    """The body, or a 400. Unless `strict`, keys without a rule are dropped instead of refused."""
    if not isinstance(body, dict):
        raise HttpError(400, "Invalid input: expected a JSON object.")
    if strict and (unknown := sorted(body.keys() - rules.keys())):
        raise HttpError(400, f"Unrecognized attribute(s) '{', '.join(unknown)}'.")
    for key in required:
        if body.get(key) is None:
            raise HttpError(400, f"Invalid input: '{key}' is a required property.")
    for key, value in body.items():
        if key in rules and not rules[key](value):
            raise HttpError(400, f"Invalid input for field/attribute {key}.")
    return {key: value for key, value in body.items() if key in rules}


def unwrap(call: Call, key: str, rule: Rule = lambda value: isinstance(value, dict)) -> Any:
    """The value under `key` in the request's JSON."""
    return checked(call.request.json(), {key: rule}, [key], strict=False)[key]


def since(call: Call, version: int, **rules: Rule) -> Rules:
    return rules if call.version >= version else {}


def anything(_: Any) -> bool:
    return True


def flag(value: Any) -> bool:
    return str(value).lower() in ("true", "false", "1", "0")


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1")


def text(longest: int = 255, shortest: int = 0) -> Rule:
    return lambda value: isinstance(value, str) and shortest <= len(value) <= longest


def matching(pattern: str) -> Rule:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value))


def whole(lowest: int = 0, highest: int = 2**31 - 1) -> Rule:
    """The services also take a number written as text."""
    return lambda value: (
        bool(re.fullmatch(r"-?[0-9]{1,18}", str(value))) and lowest <= int(value) <= highest
    )


def one_of(*choices: Any) -> Rule:
    return lambda value: value in choices


def optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule(value)


def list_of(rule: Rule, longest: int = 100_000) -> Rule:
    return lambda value: isinstance(value, list) and len(value) <= longest and all(map(rule, value))


def map_of(keys: Rule, values: Rule) -> Rule:
    return lambda value: (
        isinstance(value, dict) and all(keys(k) and values(v) for k, v in value.items())
    )


def shape(*required: str, **rules: Rule) -> Rule:
    return lambda value: checked(value, rules, required) is not None


def _parses(parse: Callable[[str], object]) -> Rule:
    def rule(value: Any) -> bool:
        try:
            return isinstance(value, str) and parse(value) is not None
        except ValueError:
            return False

    return rule


TEXT = text()
OBJECT = map_of(anything, anything)
UUID = matching(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
ADDRESS = _parses(ipaddress.ip_address)
RANGE = _parses(lambda value: ipaddress.ip_network(value, strict=False))
MAC = matching(r"(?i)(?!(00:){5}00|(ff:){5}ff)([0-9a-f]{2}:){5}[0-9a-f]{2}")
