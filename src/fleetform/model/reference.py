"""What a fleet file names and expects to find in the cloud."""

from typing import NamedTuple


class Reference(NamedTuple):
    """Something that the fleet uses but does not make, as the file spells it."""

    sort: str  # Such as "image" or "subnet". Each cloud has its own sorts.
    name: str  # Its name or id.
    zone: str = ""  # Where it is needed, if that matters.
    parent: str = ""  # What it must belong to: a subnet's network, an image's owner.
    ip: str = ""  # An address that it must contain.
