"""Network interfaces, Elastic IPs and security groups: what EC2 refuses and moto lets pass."""

import ipaddress
from typing import Any

from moto.core.responses import ActionResult, EmptyResult
from moto.ec2.utils import generic_filter, random_public_ip
from moto.elbv2.models import elbv2_backends

from fleetform.sandbox.aws import limits
from fleetform.sandbox.aws.account import ID
from fleetform.sandbox.aws.layer import Layer, refusal

NAMED = ("1", "6", "17", "58")  # ICMP, TCP, UDP and ICMPv6.
RESERVED = 4  # EC2 keeps a subnet's first four addresses, and its last.


def check_attachable(eni: Any) -> None:
    if eni.instance:
        raise refusal("InvalidNetworkInterface.InUse", f"Interface: [{eni.id}] in use.")


def check_settled(instance: Any, code: str) -> None:
    if instance.state not in ("running", "stopped"):
        raise refusal(code, f"Instance '{instance.id}' is not 'running' or 'stopped'.")


class Interfaces(Layer):
    def free_address(self, subnet: Any, wanted: str | None) -> str:
        used = {eni.private_ip_address for eni in self.ec2.enis.values() if eni.subnet is subnet}
        block, size = subnet.cidr, subnet.cidr.num_addresses
        if wanted:
            if not RESERVED <= int(ipaddress.ip_address(wanted)) - int(block[0]) < size - 1:
                message = f"Address {wanted} does not fall within the subnet's usable range"
                raise refusal("InvalidParameterValue", message)
            if wanted in used:
                raise refusal("InvalidIPAddress.InUse", f"Address {wanted} is in use.")
            return wanted
        # Counting down keeps clear of the low addresses that people like to fix.
        last = self.ec2.last_host.get(subnet.id, size - 1)
        for step in range(1, size + 1):
            host = (last - step) % size
            if RESERVED <= host < size - 1 and str(block[host]) not in used:
                self.ec2.last_host[subnet.id] = host
                return str(block[host])
        raise refusal("InsufficientFreeAddressesInSubnet", f"{subnet.id} has no free address.")

    def checked_groups(self, ids: list[str], subnet: Any) -> list[str]:
        for id_ in ids:
            group = self.ec2.get_security_group_from_id(id_)
            if not group or group.vpc_id != subnet.vpc_id:
                message = f"The security group '{id_}' does not exist in VPC '{subnet.vpc_id}'"
                raise refusal("InvalidGroup.NotFound", message)
        if len(ids) > self.account.write["quotas"].get("groups per interface", 5):
            message = "The maximum number of security groups per interface has been reached."
            raise refusal("SecurityGroupsPerInterfaceLimitExceeded", message)
        return ids

    def drop_ephemeral_address(self, eni: Any) -> None:
        if not any(address.eni is eni for address in self.ec2.addresses):
            eni.public_ip = None

    def remove_interface(self, eni: Any) -> None:
        for address in self.ec2.addresses:
            if address.eni is eni:
                address.eni = address.instance = address.association_id = None
        del self.ec2.enis[eni.id]

    def create_network_interface(self) -> Any:
        def create() -> Any:
            subnet = self.ec2.get_subnet(self.params.get("SubnetId"))
            self.checked_groups(self.params.get("Groups", []), subnet)
            listed = self.params.get("PrivateIpAddresses", [])
            wanted = listed[0]["PrivateIpAddress"] if listed else None
            address = self.free_address(subnet, self.params.get("PrivateIpAddress", wanted))
            self.params["PrivateIpAddress"] = address
            result = self.moto("create_network_interface")
            result.result["NetworkInterface"].public_ip_auto_assign = (
                subnet.map_public_ip_on_launch is True
            )
            return result

        return self.once(create)

    def delete_network_interface(self) -> ActionResult:
        eni = self.ec2.get_network_interface(self.params.get("NetworkInterfaceId"))
        if eni.instance or self.refuses_once("late-listings", eni.id):
            message = f"Network interface '{eni.id}' is currently in use."
            raise refusal("InvalidParameterValue", message)
        self.remove_interface(eni)
        return EmptyResult()

    def attach_network_interface(self) -> Any:
        eni = self.ec2.get_network_interface(self.params.get("NetworkInterfaceId"))
        instance = self.ec2.get_instance(self.params.get("InstanceId"))
        check_attachable(eni)
        check_settled(instance, "IncorrectInstanceState")
        if eni.availability_zone != instance.availability_zone:
            message = "You may not attach a network interface to an instance in another zone"
            raise refusal("InvalidParameterCombination", message)
        if (index := self.params.get("DeviceIndex")) in instance.nics:
            message = f"Instance '{instance.id}' already has an interface at index '{index}'."
            raise refusal("InvalidParameterValue", message)
        limits.check_interfaces(instance.instance_type, len(instance.nics) + 1)
        eni.delete_on_termination = False
        result = self.moto("attach_network_interface")
        self.stamp(eni)
        return result

    def detach_network_interface(self) -> Any:
        for eni in self.ec2.enis.values():
            if eni.attachment_id == self.params.get("AttachmentId") and eni.device_index == 0:
                message = "The network interface at device index 0 cannot be detached."
                raise refusal("OperationNotPermitted", message)
        return self.moto("detach_network_interface")

    def modify_network_interface_attribute(self) -> Any:
        params = self.params
        eni = self.ec2.get_network_interface(params.get("NetworkInterfaceId"))
        self.checked_groups(params.get("Groups", []), eni.subnet)
        result = self.moto("modify_network_interface_attribute")
        if "Description" in params:
            eni.description = (params["Description"] or {}).get("Value", "")
        if "Attachment" in params:
            eni.delete_on_termination = params["Attachment"].get("DeleteOnTermination", False)
        primary = eni.instance and eni.device_index == 0
        if primary:
            eni.instance.security_groups = list(eni._group_set)
        if "AssociatePublicIpAddress" in params:
            eni.public_ip_auto_assign = params["AssociatePublicIpAddress"]
            if not eni.public_ip_auto_assign:
                self.drop_ephemeral_address(eni)
            elif primary and eni.instance.state == "running" and not eni.public_ip:
                eni.public_ip = random_public_ip()
        return result

    def describe_network_interfaces(self) -> Any:
        if self.params.get("NetworkInterfaceIds"):
            return self.moto("describe_network_interfaces")
        return self.listing("NetworkInterfaces", self.ec2.enis, "network-interface-id")

    def listing(self, key: str, things: dict[str, Any], id_filter: str) -> ActionResult:
        filters = self.filters()
        ids = dict.fromkeys(filters.pop(id_filter, things))
        items = self.visible((things[id_] for id_ in ids if id_ in things), lambda item: item.id)
        return self.page(key, generic_filter(filters, items))

    def allocate_address(self) -> Any:
        limits.check(self.account, "elastic ips", len(self.ec2.addresses) + 1)
        self.params["Domain"] = "vpc"
        return self.moto("allocate_address")

    def associate_address(self) -> Any:
        if id_ := self.params.get("NetworkInterfaceId"):
            eni = self.ec2.get_network_interface(id_)
            for address in self.ec2.addresses:
                if address.eni is eni and address.id != self.params.get("AllocationId"):
                    if not self.params.get("AllowReassociation", True):
                        message = f"{eni.id} is already associated with {address.public_ip}"
                        raise refusal("Resource.AlreadyAssociated", message)
                    self.ec2.disassociate_address(address=address.public_ip)
        self.params.setdefault("AllowReassociation", True)
        return self.moto("associate_address")

    def release_address(self) -> Any:
        for address in self.ec2.addresses:
            if address.id == self.params.get("AllocationId") and address.association_id:
                raise refusal("InvalidIPAddress.InUse", f"Address {address.public_ip} is in use.")
        return self.moto("release_address")

    def describe_addresses(self) -> Any:
        result = self.moto("describe_addresses")
        if not self.params.get("AllocationIds") and not self.params.get("PublicIps"):
            result.result["Addresses"] = self.visible(result.result["Addresses"], lambda a: a.id)
        return result

    def describe_security_groups(self) -> Any:
        result = self.moto("describe_security_groups")
        if self.params.get("GroupIds") or self.params.get("GroupNames"):
            return result
        groups = self.visible(result.result["SecurityGroups"], lambda group: group.id)
        return self.page("SecurityGroups", groups)

    def authorize_security_group_ingress(self) -> Any:
        group = self.ec2.get_security_group_from_id(self.params.get("GroupId"))
        if group and self.is_strict:
            sorts = ("IpRanges", "UserIdGroupPairs")
            added = sum(
                len(p.get(s, [])) for p in self.params.get("IpPermissions", []) for s in sorts
            )
            held = sum("CidrIpv6" not in (rule.ip_range or {}) for rule in group.ingress_rules)
            limits.check(self.account, "rules per group", held + added)
        return self._with_ports("authorize_security_group_ingress")

    def revoke_security_group_ingress(self) -> Any:
        return self._with_ports("revoke_security_group_ingress")

    def _with_ports(self, action: str) -> Any:
        """A protocol that is given by number has no ports, and moto cannot do without."""
        for permission in self.params.get("IpPermissions", []):
            if (protocol := permission.get("IpProtocol", "")).isdecimal() and protocol not in NAMED:
                permission |= {"FromPort": 0, "ToPort": 0}
        return self.moto(action)

    def delete_security_group(self) -> Any:
        id_, ec2 = self.params.get("GroupId"), self.ec2
        balancers = elbv2_backends[ID][self.region].load_balancers.values()
        others = [g for groups in ec2.groups.values() for g in groups.values() if g.id != id_]
        users = [group.id for eni in ec2.enis.values() for group in eni._group_set]
        users += [group for balancer in balancers for group in balancer.security_groups]
        rules = [rule for group in others for rule in (*group.ingress_rules, *group.egress_rules)]
        users += [(rule.source_group or {}).get("GroupId") for rule in rules]
        if id_ and id_ in users:
            raise refusal("DependencyViolation", f"resource {id_} has a dependent object")
        return self.moto("delete_security_group")
