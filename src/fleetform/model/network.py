"""The resources that make up a network of the fleet's own."""

from dataclasses import dataclass

from fleetform.model.address import Address
from fleetform.model.effects import INTERRUPTS
from fleetform.model.resource import Machine, PublicAddress, Resource


def network_address(name: str) -> Address:
    return Address("", "network", name)


def network_name(part: Address) -> str:
    return part.key.partition("/")[0]


@dataclass(frozen=True, kw_only=True)
class NetworkPart(Resource):
    """A network, a subnet or a way out. Its key is NAME, or NAME/PLACE where each has its own."""

    removal, paced = INTERRUPTS, False

    def references(self) -> set[Address]:
        network = network_address(network_name(self.address))
        return (super().references() | {network}) - {self.address}

    def remark(self) -> str:
        """Return what a plan that makes it should say, such as what it costs."""
        return ""


def is_on_network(resource: Resource) -> bool:
    """Whether it may need a network of the fleet's. Servers and addresses do by way of a NIC."""
    if isinstance(resource, NetworkPart):
        return False
    kinds = {address.kind for address in resource.references()}
    return isinstance(resource, Machine | PublicAddress) or bool(kinds & {"network", "subnet"})
