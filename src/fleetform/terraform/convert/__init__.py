"""`convert`: a fleet file from the literal data of a Terraform file.

    literals, document       the file -> its values, with expressions marked and never evaluated
    shapes                   values -> the servers and groups among them
    placing                  keys -> targets, by `spellings` or by the `instance_module`'s inputs
    nodes                    targets -> named machines and groups, with their `settings`
    checking                 the written file -> what `validate` would say of it

Whatever a step leaves out goes into the `notes`.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fleetform.model.problems import FleetError, Problem
from fleetform.terraform import fleet_file
from fleetform.terraform.convert import checking, shapes, spellings
from fleetform.terraform.convert.document import Document, fields_of, read
from fleetform.terraform.convert.nodes import Builder, identifier
from fleetform.terraform.convert.notes import Notes
from fleetform.terraform.convert.secrets import Secrets

_USUAL_STEMS = ("main", "terraform", "variables", "vars", "locals", "stdin")


@dataclass(frozen=True)
class Conversion:
    text: str
    notes: list[Problem]
    """What is left for the user. Each is also a comment in the text."""


def convert(path: Path, cloud: str | None = None, name: str | None = None) -> Conversion:
    """Return the fleet file for a Terraform file. Raises FleetError if there can be none."""
    notes = Notes()
    document = read(path, notes)
    entries = shapes.find(document.values, document.at)
    calls = [
        shapes.Entry(call.name, "module", 1, fields_of(call.item), call.at, is_instance_call=True)
        for call in document.instance_calls
    ]
    if not entries and not calls:
        cause = "convert reads literal maps and lists of servers or groups, and evaluates nothing."
        fix = "Give it the file that holds the values, or run `fleetform adopt` on the state."
        raise FleetError(*notes, Problem("No servers found", cause, fix, document.at))
    cloud = _cloud(document, cloud)
    builder = Builder(cloud, notes, Secrets([*document.values, *document.instance_calls], notes))
    if calls and not any(entry.outer for entry in entries):
        # Loose values beside a call are there for its expressions, and are no server themselves.
        entries = []
        builder.leave_out(document.values)
    for entry in (*entries, *calls):
        builder.add(entry)
    own_name = identifier(str(builder.head.pop("fleet", "")), cloud)
    head = {"fleet": name or own_name or _name_after(path, cloud), "cloud": cloud, **builder.head}
    comments = [checking.comment(note) for note in notes]
    text, faults = checking.annotate(
        fleet_file.write(head, builder.machines, {}, {(): comments}, builder.groups)
    )
    return Conversion(text, [*notes, *faults])


def _cloud(document: Document, chosen: str | None) -> str:
    if document.instance_calls:
        if chosen not in (None, "openstack"):
            cause, at = "The file calls the instance module.", document.instance_calls[0].at
            raise FleetError(Problem("This is for OpenStack", cause, "Leave --cloud out.", at))
        return "openstack"
    if chosen or len(document.clouds) == 1:
        return chosen or next(iter(document.clouds))
    hints = sum((spellings.cloud_hints(v.name, v.item) for v in document.values), Counter[str]())
    (cloud, most), (_, next_most) = [*hints.most_common(2), ("", 0), ("", 0)][:2]
    if most < 2 * next_most or not most:
        cause = "The file does not say, and its keys and values fit more than one."
        fix = "Pass --cloud openstack, --cloud aws or --cloud gcp."
        raise FleetError(Problem("Cannot tell the cloud", cause, fix, document.at))
    return cloud


def _name_after(path: Path, cloud: str) -> str:
    stem = path.name.partition(".")[0]
    name = identifier(path.absolute().parent.name if stem in _USUAL_STEMS else stem, cloud)
    return name if name[:1].isalpha() else "fleet"
