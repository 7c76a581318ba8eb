"""Google's own description of the Compute API, as a judge of requests and replies."""

import json
import re
from functools import cache
from urllib.parse import unquote

from googleapiclient import discovery_cache

from fleetform.sandbox import HttpError

ROOT = "/compute/v1/"
TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list}


@cache
def document():
    return json.loads(discovery_cache.get_static_doc("compute", "v1"))


@cache
def _routes(verb, slashes):
    methods = [m for r in document()["resources"].values() for m in r.get("methods", {}).values()]
    fitting = [m for m in methods if (m["httpMethod"], m["path"].count("/")) == (verb, slashes)]
    fitting.sort(key=lambda method: method["path"].count("{"))
    return [(re.compile(re.sub(r"{\+?(\w+)}", r"(?P<\1>[^/]+)", m["path"])), m) for m in fitting]


def _find(request):
    path = unquote(request.path).removeprefix(ROOT)
    for pattern, method in _routes(request.method, path.count("/")):
        if found := pattern.fullmatch(path):
            return method, found.groupdict()
    return None, {}


def mismatches(value, schema, place):
    """Each way in which a value is not what its schema says."""
    if "$ref" in schema:
        schema = document()["schemas"][schema["$ref"]]
    if value is None or schema["type"] == "any":
        return
    wide = schema.get("format") in ("int64", "uint64")
    if not isinstance(value, TYPES.get(schema["type"], dict)):
        yield f"{place}: {value!r} is no {schema['type']}"
    elif wide and not value.isdigit():
        yield f"{place}: {value!r} is no number"
    elif "enum" in schema and value not in schema["enum"]:
        yield f"{place}: {value!r} is not one of {schema['enum']}"
    elif isinstance(value, str) and not re.fullmatch(schema.get("pattern", "(?s).*"), value):
        yield f"{place}: {value!r} does not match {schema['pattern']}"
    elif place.endswith(".kind") and value != schema.get("default", value):
        yield f"{place}: {value!r} is not {schema['default']}"
    elif isinstance(value, list):
        for item in value:
            yield from mismatches(item, schema["items"], f"{place}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if inner:
                yield from mismatches(item, inner, f"{place}.{key}")
            else:
                yield f"{place}.{key} is not a field"


def request_faults(request):
    method, in_path = _find(request)
    if method is None:
        yield f"{request.method} {request.path} is not a method"
        return
    name, parameters = method["id"], document()["parameters"] | method["parameters"]
    given = in_path | {key: request.arg(key) for key in request.query}
    for key, value in given.items():
        if key not in parameters:
            yield f"{name} has no parameter {key}"
        elif parameters[key]["type"] == "string":
            yield from mismatches(value, parameters[key], f"{name}?{key}")
        elif not re.fullmatch(
            r"true|false" if parameters[key]["type"] == "boolean" else r"\d+", value
        ):
            yield f"{name}?{key}: {value!r} is no {parameters[key]['type']}"
    for key, parameter in parameters.items():
        if parameter.get("required") and key not in given:
            yield f"{name} needs {key}"
    if request.body and "request" in method:
        yield from mismatches(request.json(), method["request"], name)
    elif request.body.strip() not in (b"", b"{}"):
        yield f"{name} takes no body"


class Judge:
    """Watches a sandbox. `faults` holds what broke the document, and `methods` what was called."""

    def __init__(self, sandbox, requests=True):
        self.faults, self.methods = [], set()
        handle = sandbox.app.handle

        def watched(request):
            if not request.path.startswith(ROOT):
                return handle(request)
            if requests:
                self.faults += request_faults(request)
            try:
                response = handle(request)
            except HttpError:
                raise
            except Exception as error:
                self.faults.append(f"{request.method} {request.path} broke the sandbox: {error!r}")
                raise
            if method := _find(request)[0]:
                self.methods.add(method["id"].removeprefix("compute."))
                self.faults += mismatches(response.body, method["response"], method["id"])
            else:
                self.faults.append(f"{request.method} {request.path} should not be answered")
            return response

        sandbox.app.handle = watched
