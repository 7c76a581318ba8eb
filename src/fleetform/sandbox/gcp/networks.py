"""Networks, subnetworks, addresses and firewall rules."""

import re
from ipaddress import IPv4Address, IPv4Network, ip_network

from fleetform.sandbox import Doc
from fleetform.sandbox.gcp import catalog
from fleetform.sandbox.gcp.rules import OperationError, check_name, invalid, required
from fleetform.sandbox.gcp.state import LINK, Compute, Kind, name_of, project_of, region_of

# Set aside for testing, so no real host has one of these.
EXTERNAL = IPv4Network("198.18.0.0/15")
HOLDERS = ("instances", "forwardingRules")


def ip_key(ip: str, network: str = "") -> str:
    """An internal address is unique in its network, and an external one everywhere."""
    return f"{ip} in {network or 'the world'}"


def reservation(cloud: Compute, ip: str, network: str = "") -> Doc | None:
    return next(cloud.store.scan("addresses", key=f"reserves {ip_key(ip, network)}"), None)


def _usable(cidr: IPv4Network) -> range:
    # Google keeps the first two and the last two addresses of every range.
    return range(int(cidr[0]) + 2, int(cidr[-1]) - 1)


def allocate(cloud: Compute, subnet: Doc | None = None) -> str:
    """Goes round the range, so that an address given back does not return by luck."""
    cidr = IPv4Network(subnet["ipCidrRange"]) if subnet else EXTERNAL
    network, usable = subnet["network"] if subnet else "", _usable(cidr)
    for _ in usable:
        turn = cloud.store.counter(f"next {cidr} {network}", 1) - 1
        ip = str(IPv4Address(usable[turn % len(usable)]))
        if not reservation(cloud, ip, network) and not cloud.users(ip_key(ip, network), *HOLDERS):
            return ip
    raise OperationError("IP_SPACE_EXHAUSTED", f"IP space of '{cidr}' is exhausted.")


def check_inside(field: str, ip: str, subnet: Doc) -> None:
    try:
        inside = int(IPv4Address(ip)) in _usable(IPv4Network(subnet["ipCidrRange"]))
    except ValueError:
        inside = False
    if not inside:
        raise invalid(field, ip, "Requested internal IP is outside the subnetwork CIDR range.")


def _network_of(cloud: Compute, doc: Doc) -> str:
    link = doc.get("network") or "global/networks/default"
    return str(cloud.refer(doc, "resource.network", link, "networks")["selfLink"])


def _prepare_network(cloud: Compute, doc: Doc) -> None:
    if not 1300 <= doc.get("mtu", 1460) <= 8896:
        raise invalid("resource.mtu", doc["mtu"], "Must be from 1300 to 8896.")
    doc.setdefault("routingConfig", {"routingMode": "REGIONAL"})
    doc.setdefault("networkFirewallPolicyEnforcementOrder", "AFTER_CLASSIC_FIREWALL")
    if doc.setdefault("autoCreateSubnetworks", True):
        cloud.save(doc, born=0)
        for region in catalog.region_names(cloud):
            scope = f"{project_of(doc['selfLink'])}/regions/{region}"
            body = {"name": doc["name"], "network": doc["selfLink"], "_automatic": True}
            cloud.create(scope, "subnetworks", body | {"ipCidrRange": next_range(cloud)}, born=0)


def default_routes(cloud: Compute, project: str) -> list[Doc]:
    return [
        {
            "kind": "compute#route",
            "name": f"default-route-{doc['id']}",
            "network": doc["selfLink"],
            "destRange": "0.0.0.0/0",
            "nextHopGateway": f"{LINK}{project}/global/gateways/default-internet-gateway",
        }
        for doc in cloud.store.scan("networks", key=project)
        if doc["name"] not in cloud.conditions.unrouted
    ]


def next_range(cloud: Compute) -> str:
    number = (cloud.store.counter("ranges", 1) - 1) % 512
    return f"{IPv4Address('10.128.0.0') + (number << 14)}/18"


def subnets_of(cloud: Compute, network: str) -> list[Doc]:
    return cloud.users(f"subnet of {network}", "subnetworks")


def _drop_subnets(cloud: Compute, doc: Doc) -> None:
    for subnet in subnets_of(cloud, doc["selfLink"]):
        cloud.remove(subnet)


def _prepare_subnet(cloud: Compute, doc: Doc) -> None:
    required(doc, "network")
    doc["network"] = _network_of(cloud, doc)
    try:
        cidr = IPv4Network(required(doc, "ipCidrRange"))
    except ValueError:
        raise invalid("resource.ipCidrRange", doc["ipCidrRange"], "Must be a CIDR range.") from None
    for other in subnets_of(cloud, doc["network"]):
        if cidr.overlaps(IPv4Network(other["ipCidrRange"])):
            raise invalid("resource.ipCidrRange", cidr, f"It conflicts with '{other['name']}'.")
    doc |= {"gatewayAddress": str(cidr[1]), "fingerprint": cloud.fingerprint()}
    doc.setdefault("purpose", "PRIVATE")
    doc.setdefault("stackType", "IPV4_ONLY")
    doc.setdefault("privateIpGoogleAccess", False)


def _prepare_router(cloud: Compute, doc: Doc) -> None:
    required(doc, "network")
    doc["network"] = _network_of(cloud, doc)
    for nat in doc.get("nats", []):
        check_name("resource.nats.name", required(nat, "name"))
        required(nat, "sourceSubnetworkIpRangesToNat")
        nat.setdefault("type", "PUBLIC")
        nat.setdefault("endpointTypes", ["ENDPOINT_TYPE_VM"])


def _prepare_address(cloud: Compute, doc: Doc) -> None:
    # These take labels through setLabels alone.
    doc.pop("labels", None)
    doc.setdefault("networkTier", "PREMIUM")
    subnet, ip = None, doc.get("address")
    if doc.setdefault("addressType", "EXTERNAL") == "INTERNAL":
        subnet = cloud.refer(doc, "resource.subnetwork", required(doc, "subnetwork"), "subnetworks")
        if name_of(subnet["region"]) != name_of(region_of(doc["selfLink"])):
            raise invalid("resource.subnetwork", subnet["name"], "It is in another region.")
        doc |= {"subnetwork": subnet["selfLink"], "_network": subnet["network"]}
        doc.setdefault("purpose", "GCE_ENDPOINT")
        if ip:
            check_inside("resource.address", ip, subnet)
    elif ip:
        # An external address cannot be chosen, but an ephemeral one in use can be promoted.
        holders = cloud.users(ip_key(ip), *HOLDERS)
        if not any(region_of(h["selfLink"]) == region_of(doc["selfLink"]) for h in holders):
            raise invalid("resource.address", ip, "The address is not allocated to the project.")
    if ip and reservation(cloud, ip, doc.get("_network", "")):
        raise invalid("resource.address", ip, "Specified IP address is already reserved.")
    doc["address"] = ip or allocate(cloud, subnet)


def _address_key(doc: Doc) -> str:
    return ip_key(doc["address"], doc.get("_network", ""))


def _address_users(cloud: Compute, doc: Doc) -> Doc:
    users = [user["selfLink"] for user in cloud.users(_address_key(doc), *HOLDERS)]
    return {"users": users, "status": "IN_USE"} if users else {}


def _prepare_firewall(cloud: Compute, doc: Doc) -> None:
    doc["network"] = _network_of(cloud, doc)
    if bool(doc.get("allowed")) == bool(doc.get("denied")):
        raise invalid("resource.allowed", "", "Exactly one of allowed and denied must be given.")
    for rule in doc.get("allowed") or doc["denied"]:
        protocol = required(rule, "IPProtocol")
        if not re.fullmatch(r"tcp|udp|icmp|esp|ah|sctp|ipip|all|\d{1,3}", protocol):
            raise invalid("resource.allowed.IPProtocol", protocol, "Unknown protocol.")
        for ports in rule.get("ports", []):
            if protocol not in ("tcp", "udp", "sctp"):
                raise invalid("resource.allowed.ports", ports, f"{protocol} has no ports.")
            if not re.fullmatch(r"\d+(-\d+)?", ports) or int(ports.split("-")[-1]) > 65535:
                raise invalid("resource.allowed.ports", ports, "Must be a port or a range.")
    for tag in (*doc.get("sourceTags", []), *doc.get("targetTags", [])):
        check_name("resource.targetTags", tag)
    try:
        versions = {ip_network(cidr, strict=False).version for cidr in doc.get("sourceRanges", [])}
    except ValueError:
        raise invalid("resource.sourceRanges", doc["sourceRanges"], "Must be CIDRs.") from None
    if len(versions) > 1:
        raise invalid("resource.sourceRanges", doc["sourceRanges"], "IPv4 and IPv6 cannot mix.")
    # An ingress rule that names no source admits the whole internet.
    sources = ("sourceRanges", "sourceTags", "sourceServiceAccounts")
    if doc.setdefault("direction", "INGRESS") == "INGRESS" and not any(map(doc.get, sources)):
        doc["sourceRanges"] = ["0.0.0.0/0"]
    doc.setdefault("priority", 1000)
    doc.setdefault("disabled", False)


KINDS = {
    "networks": Kind(
        singular="network",
        scopes=("global",),
        prepare=_prepare_network,
        usage=lambda doc: {"NETWORKS": 1},
        derive=lambda cloud, doc: {
            "subnetworks": [subnet["selfLink"] for subnet in subnets_of(cloud, doc["selfLink"])]
        },
        on_delete=_drop_subnets,
    ),
    "subnetworks": Kind(
        singular="subnetwork",
        scopes=("regions",),
        prepare=_prepare_subnet,
        usage=lambda doc: {"SUBNETWORKS": 1},
        uses=lambda doc: [
            f"subnet of {doc['network']}",
            *([] if doc.get("_automatic") else [doc["network"]]),
        ],
    ),
    "routers": Kind(
        singular="router",
        scopes=("regions",),
        prepare=_prepare_router,
        usage=lambda doc: {"ROUTERS": 1},
        uses=lambda doc: [doc["network"]],
        patchable=True,
    ),
    "addresses": Kind(
        singular="address",
        scopes=("regions", "global"),
        prepare=_prepare_address,
        uses=lambda doc: [doc["subnetwork"], doc["_network"]] if "_network" in doc else [],
        usage=lambda doc: {"INTERNAL_ADDRESSES" if "_network" in doc else "STATIC_ADDRESSES": 1},
        derive=_address_users,
        used_as=_address_key,
        states=("RESERVING", "RESERVED", "RESERVED"),
        labelled=True,
    ),
    "firewalls": Kind(
        singular="firewall",
        scopes=("global",),
        prepare=_prepare_firewall,
        uses=lambda doc: [doc["network"]],
        usage=lambda doc: {"FIREWALLS": 1},
        patchable=True,
    ),
}
