"""Holds each request to botocore's description of the API, which moto does not do.

The description gives each action's fields, and their types, ranges, lengths, enums and patterns.
A request is checked as it travels, as flat pairs such as `Filter.1.Name=vpc-id`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from moto.core.utils import get_service_model

from fleetform.sandbox import HttpError

# From the name that requests are signed with to botocore's name for the service.
MODELS = {"elasticloadbalancing": "elbv2", "servicequotas": "service-quotas"}
ENVELOPE = ("Action", "Version")
NUMBERS = {"integer": int, "long": int, "float": float, "double": float}
# EC2 has instance types sooner than botocore. The launch checks them against moto's own list.
OPEN_ENUMS = ("InstanceType",)
UNICODE_CLASSES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Z}": " "}


def check_request(service: str, action: str, fields: Mapping[str, str]) -> None:
    model = get_service_model(MODELS.get(service, service))
    if action not in model.operation_names:
        return  # The service itself says so.
    root = model.operation_model(action).input_shape
    # By path, each structure or list that the request has, and the members that are given.
    shapes, given = {"": root} if root else {}, defaultdict(set)
    for key, text in fields.items():
        if key in ENVELOPE:
            continue
        shape, path = root, ""
        # Only EC2 leaves out the word between a list's name and an item's number.
        for part in re.sub(r"\.member(?=\.\d)", "", key).split("."):
            shapes[path] = shape
            given[path].add(part)
            shape, path = _member(shape, part, service), f"{path}.{part}"
            if shape is None:
                message = f"The parameter {key} is not recognized"
                raise _refusal(service, "UnknownParameter", message)
        if fault := _fault(shape, text):
            message = f"Value ({text[:100]}) for parameter {key} is invalid. {fault}"
            raise _refusal(service, "InvalidParameterValue", message)
    for path, shape in shapes.items():
        if shape.type_name == "list" and (fault := _range_fault(shape, len(given[path]), "count")):
            raise _refusal(service, "InvalidParameterValue", f"{path[1:]} is invalid. {fault}")
        if shape.type_name == "structure":
            required = {_wire_name(shape, name, service) for name in shape.required_members}
            if missing := required - given[path]:
                message = f"The request must contain the parameter {f'{path}.{min(missing)}'[1:]}"
                raise _refusal(service, "MissingParameter", message)


def _refusal(service: str, ec2_code: str, message: str) -> HttpError:
    codes = {"ec2": ec2_code, "servicequotas": "IllegalArgumentException"}
    return HttpError(400, message, codes.get(service, "ValidationError"))


def _member(shape: Any, part: str, service: str) -> Any:
    if shape is None:
        return None
    if shape.type_name == "list":
        return shape.member if part.isdecimal() else None
    return _members(shape, service).get(part) if shape.type_name == "structure" else None


@cache
def _members(shape: Any, service: str) -> dict[str, Any]:
    return {_wire_name(shape, name, service): member for name, member in shape.members.items()}


def _wire_name(structure: Any, name: str, service: str) -> str:
    hints = structure.members[name].serialization
    if service != "ec2":
        return name
    spelled: str = hints.get("queryName") or hints.get("name", name)
    return spelled[0].upper() + spelled[1:]


def _fault(shape: Any, text: str) -> str:
    """Return what is wrong with a single value."""
    if number := NUMBERS.get(shape.type_name):
        try:
            return _range_fault(shape, number(text), "value")
        except ValueError:
            return f"Expected a value of the type {shape.type_name}."
    if shape.type_name == "boolean":
        return "" if text.lower() in ("true", "false") else "Expected true or false."
    if shape.type_name in ("list", "structure"):
        return "Expected members." if text else ""
    if shape.type_name != "string":
        return ""
    if shape.enum and text not in shape.enum and shape.name not in OPEN_ENUMS:
        return f"Expected one of {', '.join(shape.enum)}."
    if (pattern := shape.metadata.get("pattern")) and not _compiled(pattern).fullmatch(text):
        return f"Expected a match for {pattern}."
    return _range_fault(shape, len(text), "length")


def _range_fault(shape: Any, size: float, what: str) -> str:
    if size < (least := shape.metadata.get("min", size)):
        return f"Expected a {what} of at least {least}."
    if size > (most := shape.metadata.get("max", size)):
        return f"Expected a {what} of at most {most}."
    return ""


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    for java, python in UNICODE_CLASSES.items():
        pattern = pattern.replace(java, python)
    return re.compile(pattern)
