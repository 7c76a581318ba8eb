"""Google's own description of the Compute API, and what it says of requests and replies."""

import json
import math
import re
from functools import cache
from urllib.parse import unquote

from googleapiclient import discovery_cache

ROOT = "/compute/v1/"
TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list}
WIDTHS = {
    "int32": (-(2**31), 2**31 - 1),
    "uint32": (0, 2**32 - 1),
    "int64": (-(2**63), 2**63 - 1),
    "uint64": (0, 2**64 - 1),
}
# The document states most ranges and lengths in sentences, in these forms.
_NUMBER = r"`?(\d+(?:,\d{3})*)`?"
RANGE = re.compile(
    r"(?:(?:[Vv]alid|Acceptable) values are|values allowed goes from|an integer between"
    rf"|minimum value for this field is) {_NUMBER} "
    rf"(?:through|to|and|and the maximum value is) ?{_NUMBER}"
)
LENGTH = re.compile(r"must be (\d+)-(\d+) characters long")


@cache
def document():
    return json.loads(discovery_cache.get_static_doc("compute", "v1"))


@cache
def _routes(verb, slashes):
    """Return the methods by the fixed words of their paths, for each place of those words."""
    routes = {}
    for resource in document()["resources"].values():
        for method in resource.get("methods", {}).values():
            words = method["path"].split("/")
            if (method["httpMethod"], len(words) - 1) == (verb, slashes):
                fixed = tuple(place for place, word in enumerate(words) if word[0] != "{")
                routes.setdefault(fixed, {})[tuple(words[place] for place in fixed)] = method
    return sorted(routes.items(), key=lambda route: -len(route[0]))


def method_of(request):
    """Return the method that a request calls, if any, and the parameters in its path."""
    words = unquote(request.path).removeprefix(ROOT).split("/")
    for fixed, methods in _routes(request.method, len(words) - 1):
        if method := methods.get(tuple(words[place] for place in fixed)):
            pairs = zip(method["path"].split("/"), words, strict=True)
            return method, {name.strip("{+}"): word for name, word in pairs if name[0] == "{"}
    return None, {}


@cache
def _stated(pattern, description):
    found = pattern.search(" ".join(description.split()))
    return found and tuple(int(number.replace(",", "")) for number in found.groups())


def _bounds(schema):
    low, high = WIDTHS.get(schema.get("format"), (-math.inf, math.inf))
    low, high = _stated(RANGE, schema.get("description", "")) or (low, high)
    return int(schema.get("minimum", low)), int(schema.get("maximum", high))


def _single_mismatch(value, schema, place):
    if schema.get("format") in WIDTHS:
        if not re.fullmatch(r"-?[0-9]+", str(value)):
            return "is no number"
        low, high = _bounds(schema)
        return None if low <= int(value) <= high else f"is not from {low} to {high}"
    if "enum" in schema:
        return None if value in schema["enum"] else f"is not one of {schema['enum']}"
    if not isinstance(value, str):
        return None
    lengths = _stated(LENGTH, schema.get("description", ""))
    if lengths and not lengths[0] <= len(value) <= lengths[1]:
        return f"is not {lengths[0]} to {lengths[1]} characters long"
    if "pattern" in schema and not re.fullmatch(schema["pattern"], value):
        return f"does not match {schema['pattern']}"
    if place.endswith(".kind") and value != schema.get("default", value):
        return f"is not {schema['default']}"
    if "Partial URLs are not" in schema.get("description", "") and "://" not in value:
        return "is a partial URL"
    return None


def mismatches(value, schema, place, called=None):
    """Each way in which a value is not what its schema says. `called` is a request's method."""
    if "$ref" in schema:
        schema = document()["schemas"][schema["$ref"]]
    if value is None or schema["type"] == "any":
        return
    if not isinstance(value, TYPES.get(schema["type"], dict)):
        yield f"{place}: {value!r} is no {schema['type']}"
    elif isinstance(value, list):
        for item in value:
            yield from mismatches(item, schema["items"], f"{place}[]", called)
    elif isinstance(value, dict):
        fields = schema.get("properties", {})
        for key, item in value.items():
            if inner := fields.get(key) or schema.get("additionalProperties"):
                yield from mismatches(item, inner, f"{place}.{key}", called)
            else:
                yield f"{place}.{key} is not a field"
        for key in _required(schema.get("id"), called) if called else ():
            if value.get(key) is None:
                yield f"{place} needs {key}"
    elif mismatch := _single_mismatch(value, schema, place):
        yield f"{place}: {value!r} {mismatch}"


@cache
def _required(schema_id, called):
    fields = document()["schemas"].get(schema_id, {}).get("properties", {})
    return [k for k, v in fields.items() if called in v.get("annotations", {}).get("required", ())]


def request_faults(request):
    method, in_path = method_of(request)
    if method is None:
        yield f"{request.method} {request.path} is not a method"
        return
    name, parameters = method["id"], document()["parameters"] | method["parameters"]
    given = in_path | {key: request.arg(key) for key in request.query}
    for key, value in given.items():
        if key not in parameters:
            yield f"{name} has no parameter {key}"
        elif parameters[key]["type"] == "boolean" and value not in ("true", "false"):
            yield f"{name}?{key}: {value!r} is no boolean"
        elif mismatch := _single_mismatch(value, parameters[key], key):
            yield f"{name}?{key}: {value!r} {mismatch}"
    for key, parameter in method["parameters"].items():
        if parameter.get("required") and key not in given:
            yield f"{name} needs {key}"
    if request.body and "request" in method:
        yield from mismatches(request.json(), method["request"], name, name)
    elif request.body.strip() not in (b"", b"{}"):
        yield f"{name} takes no body"


def reply_faults(request, body):
    if method := method_of(request)[0]:
        yield from mismatches(body, method["response"], method["id"])
    else:
        yield f"{request.method} {request.path} should not be answered"
