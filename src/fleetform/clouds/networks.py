"""What the clouds share about the fleet's own networks."""

from collections.abc import Collection, Iterable

from fleetform.engine.listing import Listing
from fleetform.model.address import Address, Lookup
from fleetform.model.network import network_name
from fleetform.model.problems import some_of


def stand_in(part: Address) -> Lookup:
    """Return how NICs and balancers refer to a network or a subnet of the fleet's."""
    return Lookup(str(part), network_name(part), own=part)


def own_or(listing: Listing, lookup: Lookup) -> Lookup:
    """Return the stand-in for the fleet's own network or subnet. Any other passes unchanged."""
    address = listing.address(lookup.id)
    return stand_in(address) if address else lookup


def used_by_others(what: str, ids: Collection[str]) -> str:
    """Return `Observed.undeletable` for a network's parts, given the foreign resources on it."""
    return f"others have {what} on the network ({some_of(sorted(ids), 3)})" if ids else ""


def has_networks(names: Iterable[str], listing: Listing) -> bool:
    """Whether the file or the cloud has a network of the fleet's. A network is deleted last."""
    return any(names) or bool(listing.marks("network"))
