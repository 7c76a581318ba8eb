"""Subnets, routes and NAT gateways: states that take time, and what holds on to what."""

from copy import copy
from types import SimpleNamespace
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.models.nat_gateways import NatGateway
from moto.ec2.utils import generic_filter

from fleetform.sandbox.aws.interfaces import Interfaces
from fleetform.sandbox.aws.layer import refusal

NAT_FILTERS = {
    "nat-gateway-id": "id",
    "state": "state",
    "subnet-id": "subnet_id",
    "vpc-id": "vpc_id",
}
ALIVE = ("pending", "available", "deleting")


class Nat(NatGateway):
    availability_mode = "zonal"
    failure_code = failure_message = None

    def get_filter_value(self, filter_name: str, method_name: str | None = None) -> Any:
        if filter_name in NAT_FILTERS:
            return getattr(self, NAT_FILTERS[filter_name])
        return super().get_filter_value(filter_name, "DescribeNatGateways")


class Networks(Interfaces):
    def create_subnet(self) -> Any:
        """moto takes the first subnet of a zone for its default one, with public addresses."""
        known = {subnet.id for subnet in self.ec2.describe_subnets()}
        reply = self.moto("create_subnet")
        for subnet in (each for each in self.ec2.describe_subnets() if each.id not in known):
            subnet.default_for_az = subnet.map_public_ip_on_launch = False
        return reply

    def delete_subnet(self) -> Any:
        id_ = self.params.get("SubnetId")
        if self.is_strict and any(eni.subnet.id == id_ for eni in self.ec2.enis.values()):
            message = f"The subnet '{id_}' has dependencies and cannot be deleted."
            raise refusal("DependencyViolation", message)
        for table in self.ec2.route_tables.values():
            table._associations = {k: v for k, v in table._associations.items() if v != id_}
        return self.moto("delete_subnet")

    def detach_internet_gateway(self) -> Any:
        vpc = self.params.get("VpcId")
        if any(nat.vpc_id == vpc and nat.state in ALIVE for nat in self.ec2.nat_gateways.values()):
            raise refusal("DependencyViolation", f"Network {vpc} has some mapped public addresses.")
        return self.moto("detach_internet_gateway")

    def create_route_table(self) -> Any:
        return self.once(lambda: self.moto("create_route_table"))

    def describe_route_tables(self) -> ActionResult:
        """The VPCs that the sandbox provides have a way out, as a real default VPC does."""
        tables = []
        for table in map(copy, self.moto("describe_route_tables").result["RouteTables"]):
            table._routes = {key: copy(route) for key, route in table._routes.items()}
            for route in table.routes:
                if route.nat_gateway and route.nat_gateway.state not in ALIVE:
                    route.State = "blackhole"  # The serialiser tries this name first.
            if table.vpc_id in self.ec2.stocked_vpcs or self.ec2.get_vpc(table.vpc_id).is_default:
                route = copy(table.routes[0])
                route.destination_cidr_block, route.local = "0.0.0.0/0", False
                route.gateway = SimpleNamespace(id=f"igw-{'0' * 17}")
                table._routes["default"] = route
            tables.append(table)
        return ActionResult({"RouteTables": tables})

    def create_nat_gateway(self) -> Any:
        return self.once(self._create_nat)

    def _create_nat(self) -> Any:
        """EC2 accepts the request, and finds out later whether the gateway can work."""
        ec2, allocation = self.ec2, self.params.pop("AllocationId", None)
        subnet = ec2.get_subnet(self.params.get("SubnetId"))
        [address] = ec2.address_by_allocation([allocation]) if allocation else [None]
        self.params.setdefault("ConnectivityType", "public")
        ip, result = self.free_address(subnet, None), self.moto("create_nat_gateway")
        nat = result.result["NatGateway"]
        nat.__class__, nat.state, eni = Nat, "pending", nat._eni
        eni.private_ip_address, eni.description = ip, f"Interface for NAT Gateway {nat.id}"
        nat.address_set[0] |= {"privateIp": ip, "allocationId": allocation}

        def finish() -> None:
            gateways = (each.vpc.id for each in ec2.internet_gateways.values() if each.vpc)
            if nat.state != "pending":
                return
            if address and subnet.vpc_id not in gateways:
                nat.failure_message = f"Network {subnet.vpc_id} has no Internet gateway attached"
            elif address and address.association_id:
                nat.failure_message = f"Elastic IP address [{allocation}] is already associated"
            elif address:
                ec2.associate_address(eni=eni, allocation_id=allocation)
                ids = {"publicIp": address.public_ip, "associationId": address.association_id}
                nat.address_set[0] |= ids | {"isPrimary": True}
            nat.state = "failed" if nat.failure_message else "available"
            if nat.failure_message:
                self.remove_interface(eni)

        self.account.later("transition_time", finish)
        return result

    def delete_nat_gateway(self) -> ActionResult:
        id_ = self.params.get("NatGatewayId")
        if not (nat := self.ec2.nat_gateways.get(id_)):
            raise refusal("NatGatewayNotFound", f"The Nat Gateway {id_} was not found")

        def finish() -> None:
            self.remove_interface(nat._eni)
            nat.state = "deleted"

        if nat.state in ("pending", "available"):
            nat.state = "deleting"
            self.account.later("transition_time", finish)
        return ActionResult({"NatGatewayId": id_})

    def describe_nat_gateways(self) -> Any:
        if self.params.get("NatGatewayIds"):
            return self.moto("describe_nat_gateways")
        filters = {each["Name"]: each.get("Values", []) for each in self.params.get("Filter", [])}
        shown = self.visible(self.ec2.nat_gateways.values(), lambda nat: nat.id)
        return self.page("NatGateways", generic_filter(filters, shown))
