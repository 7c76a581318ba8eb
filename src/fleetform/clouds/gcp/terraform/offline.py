"""A catalog in which all that the file names exists. Subnets are as the last export saw them."""

from typing import cast

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.names import name_of, path_of, region_of
from fleetform.clouds.gcp.settings import Settings
from fleetform.clouds.gcp.terraform.lookups import UNKNOWN, Job, place_key
from fleetform.model.address import Address, Lookup
from fleetform.spec.node import Node


def imagine(export: Job) -> None:
    cloud = export.cloud
    cloud.catalog = catalog = _Imagined(export)
    holders = [
        (Address(key, "floating_ip"), node.settings.floating_ip, region_of(node.zone or ""))
        for key, node in cloud.nodes.items()
    ]
    balancers = cloud.fleet.load_balancers.items()
    fronts = [(Address("", "load_balancer", name), b.floating_ip, "") for name, b in balancers]
    for own, wanted, region in (*holders, *fronts):
        if wanted and wanted.address:
            doc = {"address": wanted.address, "selfLink": wanted.address}
            catalog.note_reservation(doc | ({"region": region} if region else {}))
            # The file may have written down the address that the fleet was given.
            if export.recall(own, "address") == wanted.address:
                cloud.addresses[wanted.address] = own


class _Imagined(Catalog):
    def __init__(self, export: Job) -> None:
        super().__init__(export.cloud.api)
        self._export, self._project = export, export.cloud.api.project
        self._networks: dict[str, Lookup] = {}
        for node in export.cloud.nodes.values():
            self.tags.update(name for rule in node.settings.allow for name in rule.names)

    def image(self, node: Node, text: str) -> Lookup:
        return Lookup(text, text)

    def in_zone(self, collection: str, name: str, node: Node, *path: str) -> Lookup:
        return Lookup(name, name)

    def disk(self, node: Node, text: str, *path: str) -> Lookup:
        return Lookup(text, name_of(text))

    def subnet(self, node: Node, index: int) -> Lookup:
        nic, region = cast(Settings, node.settings).nics[index], region_of(node.zone or "")
        subnet, network = path_of(nic.subnet or ""), path_of(nic.network or "")
        if not subnet.startswith("projects/"):
            subnet = f"regions/{region}/subnetworks/{name_of(subnet) or UNKNOWN + name_of(network)}"
        if not network.startswith("projects/"):
            network = (
                f"global/networks/{name_of(network) or f'{UNKNOWN}{region} {name_of(subnet)}'}"
            )
        paths = self._export.recall(place_key(node, index), "paths") or (subnet, network)
        own, home = map(self._lookup, paths)
        self._networks[own.id] = home
        return own

    def _lookup(self, path: str) -> Lookup:
        whole = path if path.startswith("projects/") else f"{self._project}/{path}"
        return Lookup(whole, name_of(path).removeprefix(UNKNOWN).rpartition(" ")[2])

    def network_of(self, subnet: Lookup) -> Lookup:
        return self._networks[subnet.id]

    def range_of(self, subnet: Lookup) -> str:
        return "0.0.0.0/0"
