"""A Terraform file's data: its values, locals, variable defaults and module calls."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec.parse import parse
from fleetform.spec.report import Report
from fleetform.spec.source import read_text
from fleetform.spec.tree import Item
from fleetform.terraform.convert.literals import EXPRESSION, Reader, Syntax, parts
from fleetform.terraform.convert.notes import ADOPT, Notes

MAX_BYTES = 1024 * 1024
"""About 5,000 servers. The parser takes many seconds for a file of this size."""

# The keys of each provider's block that say where to work.
_PROVIDERS = {
    "openstack": {
        "cloud": "profile",
        "region": "region",
        "tenant_name": "project",
        "tenant_id": "project",
    },
    "aws": {"profile": "profile", "region": "region"},
    "google": {"project": "project", "region": "region", "zone": "zone"},
}


class Field(NamedTuple):
    name: str
    item: Item
    at: Location


def fields_of(item: Item) -> list[Field]:
    return [Field(name, value, item.keys[name].at) for name, value in item.map.items()]


@dataclass
class Document:
    at: Location
    values: list[Field] = field(default_factory=list)
    instance_calls: list[Field] = field(default_factory=list)
    """Calls of the instance module."""
    clouds: set[str] = field(default_factory=set)
    """The clouds that its providers, resources and modules name."""


def read(path: Path, notes: Notes) -> Document:
    text, document = read_text(path, MAX_BYTES), Document(Location(str(path)))
    if not text.strip():
        raise FleetError(Problem("The file is empty", "", "Check the path.", document.at))
    if path.suffix.lower() == ".json" or text.lstrip()[0] in "{[":
        document.values = fields_of(_json(text, path))
        return document
    reader = Reader(text, str(path))
    entries = parts(reader.body)
    attributes = Syntax("body", [entry for entry in entries if entry.data == "attribute"])
    document.values = fields_of(reader.attributes(attributes))
    for block in (entry for entry in entries if entry.data == "block"):
        _read_block(block, reader, document, notes)
    return document


def _json(text: str, path: Path) -> Item:
    at = Location(str(path))
    try:
        data = json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        at = Location(at.file, error.lineno, error.colno)
        cut = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
        summary = "The file is cut off" if cut else "Invalid JSON"
        cause = f"{error.msg.removesuffix(' at').removesuffix(' starting')}."
        rest = text[error.pos :]
        if rest.startswith(("//", "/*", "#", "```")):
            cause = "JSON has no comments or code fences."
        elif re.match(r",\s*[]}]", text[max(text.rfind(",", 0, error.pos + 1), 0) :]):
            cause = "JSON takes no comma before a closing bracket."
        raise FleetError(Problem(summary, cause, "Mend it here, or just above.", at)) from None
    except RecursionError:
        raise FleetError(Problem("The file is nested too deeply", at=at)) from None
    if not isinstance(data, dict):
        raise FleetError(
            Problem("These are not variables", "They would be one JSON object.", at=at)
        )
    if "terraform_version" in data and data.keys() & {"resources", "values", "planned_values"}:
        raise FleetError(Problem("This is a state or a plan", "", "Use `fleetform adopt`.", at))
    if path.name.endswith(".tf.json"):
        cause = "convert reads .tf, .tfvars and .tfvars.json."
        raise FleetError(Problem("Cannot read .tf.json", cause, "Use `fleetform adopt`.", at))
    report = Report()
    root = parse(text, at.file, report)  # It knows each value's place, and finds repeated keys.
    report.raise_any()
    return root


def _read_block(block: Syntax, reader: Reader, document: Document, notes: Notes) -> None:
    *words, body = parts(block)
    kind, *labels = (reader.source(word).strip('"') for word in words)
    name, at = ".".join(labels), reader.at(block)
    if kind in ("provider", "resource", "data"):
        document.clouds |= _clouds_in(labels[0] if labels else "")
    if kind == "locals":
        document.values += fields_of(reader.attributes(body))
    elif kind == "variable":
        _read_variable(Field(name, reader.attributes(body), at), document, notes)
        types = (reader.source(e) for e in parts(body) if reader.source(parts(e)[0]) == "type")
        if any(re.search(r"optional\([\w()\s]{1,99},", text) for text in types):
            summary, fix = f"The type of var.{name} has defaults", "Add those that you rely on."
            notes.add(summary, "They are not read.", fix, at)
    elif kind == "module":
        _read_call(Field(name, reader.attributes(body), at), document, notes)
    elif kind == "provider" and name in _PROVIDERS:
        for given in fields_of(reader.attributes(body)):
            if given.name in _PROVIDERS[name]:
                document.values.append(given._replace(name=_PROVIDERS[name][given.name]))
            else:
                cause = "Credentials and endpoints come from the cloud's usual places."
                notes.unplaced(f"the provider's {given.name}", cause, given.at)
    elif kind != "terraform":
        fix = (
            "`fleetform adopt` reads what they made, from the state." if kind == "resource" else ""
        )
        notes.add(f"{kind} blocks are not read", "convert reads data alone.", fix, at)


def _read_variable(variable: Field, document: Document, notes: Notes) -> None:
    default = variable.item.get("default")
    if "default" not in variable.item.map:
        fix = "Convert the .tfvars file that sets it, or fill it in."
        notes.add(f"var.{variable.name} has no value", "It has no default.", fix, variable.at)
    elif default.text and variable.item.get("sensitive").text == "true":
        document.values.append(variable._replace(item=replace(default, origin="env")))
    else:
        document.values.append(variable._replace(item=default))


def _read_call(call: Field, document: Document, notes: Notes) -> None:
    source = call.item.get("source").text or ""
    document.clouds |= _clouds_in(source)
    inputs = call._replace(item=call.item.without("source", "version"))
    if "for_each" in call.item.map:
        cause = "It repeats with for_each, and convert evaluates nothing."
        fix = "Compare its arguments with this file, or run `fleetform adopt` on the state."
        notes.add(f"module.{call.name} is not read", cause, fix, call.at)
    elif re.search(r"instance-module/openstack|terraform-openstack-instance-module", source) or (
        "key_pair_name" in call.item.map and call.item.map.keys() & {"ports", "hot_ports"}
    ):
        document.clouds.add("openstack")
        document.instance_calls.append(inputs)
    elif all(item.origin == EXPRESSION for item in inputs.item.map.values()):
        notes.add(f"module.{call.name} is not read", "It has no literal argument.", ADOPT, call.at)
    else:
        document.values.append(inputs)


def _clouds_in(text: str) -> set[str]:
    words = set(re.split(r"[^a-z]+", text.replace("google", "gcp")))
    return words & {"openstack", "aws", "gcp"}
