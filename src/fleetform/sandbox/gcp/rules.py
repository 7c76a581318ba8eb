"""Compute's refusals, and the checks that several kinds share."""

import re
from collections.abc import Iterable
from typing import Any

from fleetform.sandbox import Doc, HttpError

NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"


class OperationError(Exception):
    """A request that Compute accepts, and whose operation then ends with this error."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.error = {
            "error": {"errors": [{"code": code, "message": message}]},
            "httpErrorStatusCode": status,
        }


def invalid(field: str, value: Any, why: str) -> HttpError:
    return HttpError(400, f"Invalid value for field '{field}': '{value}'. {why}", "invalid")


def not_found(path: str) -> HttpError:
    return HttpError(404, f"The resource '{path}' was not found", "notFound")


def not_ready(path: str) -> HttpError:
    return HttpError(400, f"The resource '{path}' is not ready", "resourceNotReady")


def in_use(path: str, user: str) -> HttpError:
    message = f"The resource '{path}' is already being used by '{user}'"
    return HttpError(400, message, "resourceInUseByAnotherResource")


def required(body: Doc, field: str) -> Any:
    if not body.get(field):
        raise HttpError(400, f"Required field 'resource.{field}' not specified", "required")
    return body[field]


def check_name(field: str, name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise invalid(field, name, f"Must be a match of regex '{NAME}'")


def check_description(body: Doc) -> None:
    if (length := len(body.get("description") or "")) > 2048:
        raise invalid("resource.description", length, "Must be at most 2048 characters.")


def check_unique(field: str, values: Iterable[Any]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise invalid(field, value, "It is given more than once.")
        seen.add(value)


def check_labels(labels: dict[str, str]) -> None:
    if len(labels) > 64:
        raise invalid("labels", len(labels), "At most 64 labels are allowed.")
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][-_a-z0-9]{0,62}", key):
            raise invalid("labels", key, "The label key violates format constraints.")
        if not re.fullmatch(r"[-_a-z0-9]{0,63}", value):
            raise invalid("labels", value, "The label value violates format constraints.")


def check_fingerprint(what: str, given: Any, current: str) -> None:
    if given != current:
        message = f"{what} fingerprint either invalid or the resource has changed"
        raise HttpError(412, message, "conditionNotMet")
