"""Reads and writes tags, which hold the owner marks, and generates unique cloud names."""

import re
from collections.abc import Mapping
from typing import Any

from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.marks import TAG_PREFIX, Mark, from_tags, to_tags
from fleetform.model.values import digest

FLEET_FILTER = f"tag:{TAG_PREFIX}fleet"


def tags_of(doc: Doc) -> dict[str, str]:
    listed = doc.get("Tags") or doc.get("TagSet") or ()
    return {tag["Key"]: tag.get("Value", "") for tag in listed}


def split(doc: Doc) -> tuple[Mark | None, dict[str, str]]:
    """Return the mark and the other tags. A mark's tag that was emptied counts as gone."""
    tags = tags_of(doc).items()
    return from_tags({key: text for key, text in tags if text or not key.startswith(TAG_PREFIX)})


def tag_list(tags: Mapping[str, str]) -> list[Doc]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def specification(sort: str, mark: Mark | None, *tags: Mapping[str, str]) -> list[Doc]:
    """Return the tags of a create request. Of two with one key, the later counts."""
    merged = {key: value for each in (*tags, to_tags(mark)) for key, value in each.items()}
    return [{"ResourceType": sort, "Tags": tag_list(merged)}] if merged else []


def unique_name(salt: str, fleet: str, address: Address, length: int = 255) -> str:
    """Return a name that people can read and that no other resource of any fleet has."""
    words = re.findall("[A-Za-z0-9]+", f"{fleet} {address.node} {address.key.partition('@')[0]}")
    stem = "-".join(words)[: length - 9].strip("-")
    # AWS keeps these beginnings for itself.
    stem = re.sub("^(sg|internal)(-|$)", r"\1", stem) or "fleet"
    return f"{stem}{'' if stem in ('sg', 'internal') else '-'}{digest(str(address), salt, 8)}"


def cloud_name(view: View[Any], address: Address, length: int = 255) -> str:
    return unique_name(view.owner.salt, view.fleet.name, address, length)
