"""Security groups and their rules."""

from ipaddress import ip_network
from typing import ClassVar

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Cloud, indexed, public
from fleetform.sandbox.openstack.neutron.resource import Resource
from fleetform.sandbox.openstack.rules import (
    RANGE,
    TEXT,
    UUID,
    Rules,
    flag,
    one_of,
    optional,
    whole,
)

PROTOCOLS = {"icmp": "1", "igmp": "2", "ipip": "4", "tcp": "6", "udp": "17", "dccp": "33"}
PROTOCOLS |= {"gre": "47", "esp": "50", "ah": "51", "ipv6-icmp": "58", "icmpv6": "58"}
PROTOCOLS |= {"ospf": "89", "vrrp": "112", "sctp": "132", "udplite": "136"}
PROTOCOLS |= {"ipv6-encap": "41", "ipv6-route": "43", "ipv6-frag": "44", "ipv6-nonxt": "59"}
PROTOCOLS |= {"ipv6-opts": "60", "egp": "8", "rsvp": "46", "pgm": "113"}
IPV6_ONLY = ("41", "43", "44", "58", "59", "60")
WITH_PORTS = ("6", "17", "33", "132", "136")
ICMP = ("1", "58")


def _number(rule: Doc) -> str | None:
    protocol: str | None = rule["protocol"]
    return PROTOCOLS.get(protocol or "", protocol)


def _meaning(rule: Doc) -> str:
    """Equal for two rules that Neutron takes for duplicates."""
    prefix = rule["normalized_cidr"]
    ports = rule["port_range_min"], rule["port_range_max"]
    parts = [
        rule[key] for key in ("security_group_id", "direction", "ethertype", "remote_group_id")
    ] + ([rule["remote_address_group_id"]] if rule["remote_address_group_id"] else [])
    return f"meaning={parts}{_number(rule)}{ports}{None if str(prefix).endswith('/0') else prefix}"


indexed("security_group", "id", "name", "description", "tags")
indexed(
    "security_group_rule",
    *("id", "security_group_id", "remote_group_id"),
    extra=lambda rule: [_meaning(rule)],
)


class Groups(Resource):
    kind, path = "security_group", "/security-groups"
    defaults: ClassVar[Doc] = {"name": "", "stateful": True, "shared": False}
    editable: ClassVar[Rules] = {"name": TEXT, "stateful": flag}

    def add(self, cloud: Cloud, body: Doc) -> Doc:
        group = super().add(cloud, body)
        for family in "IPv4", "IPv6":
            rule = {"security_group_id": group["id"], "ethertype": family}
            RULES.add(cloud, {**rule, "direction": "egress"})
            if group["name"] == "default":
                RULES.add(cloud, {**rule, "direction": "ingress", "remote_group_id": group["id"]})
        if cloud.variant == "default-rules" and not cloud.stocking:
            ssh = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
            RULES.add(cloud, {"security_group_id": group["id"], "direction": "ingress", **ssh})
        return cloud.save(self.kind, group)

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        was_default = old is not None and old["name"] == "default"
        if (doc["name"].lower() == "default") != was_default and not cloud.stocking:
            message = "Default security group already exists."
            raise HttpError(409, message, "SecurityGroupDefaultAlreadyExists")

    def release(self, cloud: Cloud, doc: Doc) -> None:
        if doc["name"] == "default":
            message = "Insufficient rights for removing default security group."
            raise HttpError(409, message, "SecurityGroupCannotRemoveDefault")
        if cloud.store.has("port", f"security_groups={doc['id']}"):
            raise HttpError(409, f"Security Group {doc['id']} in use.", "SecurityGroupInUse")
        for field in "security_group_id", "remote_group_id":
            for rule in cloud.store.find(RULES.kind, f"{field}={doc['id']}"):
                cloud.remove(RULES.kind, rule)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        rules = cloud.store.find(RULES.kind, f"security_group_id={doc['id']}")
        return {**public(doc), "security_group_rules": [public(rule) for rule in rules]}


class GroupRules(Resource):
    kind, path = "security_group_rule", "/security-group-rules"
    required = ("security_group_id", "direction")
    defaults: ClassVar[Doc] = {
        **dict.fromkeys(("protocol", "port_range_min", "port_range_max", "normalized_cidr")),
        **dict.fromkeys(("remote_ip_prefix", "remote_group_id", "remote_address_group_id")),
        "ethertype": "IPv4",
    }
    fixed: ClassVar[Rules] = {
        "security_group_id": UUID,
        "direction": one_of("ingress", "egress"),
        "ethertype": one_of("IPv4", "IPv6"),
        "protocol": optional(lambda value: str(value).lower() in PROTOCOLS or whole(0, 255)(value)),
        **dict.fromkeys(("port_range_min", "port_range_max"), optional(whole(0, 65535))),
        "remote_ip_prefix": optional(RANGE),
        "remote_group_id": optional(UUID),
        # There are no address groups, so any id will do.
        "remote_address_group_id": optional(UUID),
    }

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        if old:
            raise HttpError(400, "A security group rule cannot be changed.")
        if doc["protocol"] is not None:
            doc["protocol"] = str(doc["protocol"]).lower()
        self._check_ports(doc)
        if _number(doc) in IPV6_ONLY and doc["ethertype"] == "IPv4":
            message = f"Invalid ethertype IPv4 for protocol {doc['protocol']}."
            raise HttpError(400, message, "SecurityGroupEthertypeConflictWithProtocol")
        if doc["remote_ip_prefix"]:
            block = ip_network(doc["remote_ip_prefix"], strict=False)
            if doc["remote_group_id"] or doc["ethertype"] != f"IPv{block.version}":
                raise HttpError(
                    400, "remote_ip_prefix conflicts with ethertype or remote_group_id."
                )
            if "/" not in doc["remote_ip_prefix"]:
                doc["remote_ip_prefix"] = str(block)
            doc["normalized_cidr"] = str(block)
        if doc["remote_group_id"]:
            cloud.need("security_group", doc["remote_group_id"])
        GROUPS.touch(cloud, cloud.need("security_group", doc["security_group_id"]))
        for twin in cloud.store.find(self.kind, _meaning(doc)):
            message = f"Security group rule already exists. Rule id is {twin['id']}."
            raise HttpError(409, message, "SecurityGroupRuleExists")

    def _check_ports(self, rule: Doc) -> None:
        keys = "port_range_min", "port_range_max"
        low, high = (None if rule[key] is None else int(rule[key]) for key in keys)
        if _number(rule) in WITH_PORTS:
            fits = low is high is None or 0 < (low or 0) <= (high or 0)
            if (low, high) == (1, 65535):
                low = high = None  # Neutron stores the whole range as no range.
        elif _number(rule) in ICMP:
            fits = max(low or 0, high or 0) <= 255 and (low is not None or high is None)
        else:
            fits = low is high is None
        if not fits:
            message = f"The port range {low}-{high} is not valid for protocol {rule['protocol']}."
            raise HttpError(400, message, "SecurityGroupInvalidPortRange")
        rule.update(port_range_min=low, port_range_max=high)

    def release(self, cloud: Cloud, doc: Doc) -> None:
        GROUPS.touch(cloud, cloud.need("security_group", doc["security_group_id"]))


GROUPS, RULES = Groups(), GroupRules()
GROUPS.serve()
RULES.serve()
