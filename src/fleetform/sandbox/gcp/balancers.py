"""The global proxy Network Load Balancer: rule -> proxy -> backend service -> endpoint groups."""

import re
import time
from collections.abc import Iterator
from itertools import islice

from fleetform.sandbox import Doc, Request
from fleetform.sandbox.gcp import listing
from fleetform.sandbox.gcp.networks import allocate, ip_key, reservation
from fleetform.sandbox.gcp.rules import check_unique, invalid, required
from fleetform.sandbox.gcp.state import Compute, Kind, name_of, region_of, scope_of


def _link(cloud: Compute, doc: Doc, link: str, collection: str) -> str:
    return str(cloud.refer(doc, f"resource.{collection}", link, collection)["selfLink"])


def _prepare_check(cloud: Compute, doc: Doc) -> None:
    details = required(doc, f"{required(doc, 'type').lower()}HealthCheck")
    if details.get("portSpecification") == "USE_SERVING_PORT" and "port" in details:
        raise invalid("resource.port", details["port"], "USE_SERVING_PORT takes no port.")
    if doc.setdefault("timeoutSec", 5) > doc.setdefault("checkIntervalSec", 5):
        raise invalid("resource.timeoutSec", doc["timeoutSec"], "It exceeds checkIntervalSec.")
    details.setdefault("proxyHeader", "NONE")
    doc.setdefault("healthyThreshold", 2)
    doc.setdefault("unhealthyThreshold", 2)


def _prepare_group(cloud: Compute, doc: Doc) -> None:
    if doc.setdefault("networkEndpointType", "GCE_VM_IP_PORT") != "GCE_VM_IP_PORT":
        raise invalid("networkEndpointType", doc["networkEndpointType"], "Not in the sandbox.")
    doc["network"] = _link(cloud, doc, required(doc, "network"), "networks")
    automatic = f"{region_of(doc['selfLink'])}/subnetworks/{name_of(doc['network'])}"
    subnet = cloud.refer(doc, "subnetwork", doc.get("subnetwork") or automatic, "subnetworks")
    if subnet["network"] != doc["network"] or region_of(subnet["selfLink"]) != region_of(automatic):
        raise invalid("resource.subnetwork", subnet["name"], "Wrong network or region.")
    doc |= {"subnetwork": subnet["selfLink"], "_endpoints": []}


def _endpoint(cloud: Compute, group: Doc, asked: Doc) -> Doc:
    name = name_of(required(asked, "instance"))
    instance = cloud.need(f"{scope_of(group['selfLink'])}/instances/{name}")
    nics = instance["networkInterfaces"]
    ips = [nic["networkIP"] for nic in nics if nic["subnetwork"] == group["subnetwork"]]
    if not ips or asked.get("ipAddress", ips[0]) not in ips:
        raise invalid("ipAddress", name, "The instance has no such address in the group's subnet.")
    port = asked.get("port") or required(group, "defaultPort")
    return {"instance": name, "ipAddress": ips[0], "port": port}


def _attach(cloud: Compute, doc: Doc, request: Request) -> None:
    for asked in required(request.json(), "networkEndpoints"):
        if (endpoint := _endpoint(cloud, doc, asked)) not in doc["_endpoints"]:
            doc["_endpoints"].append(endpoint)
            doc.setdefault("_attached", {})[endpoint["instance"]] = time.time()


def _detach(cloud: Compute, doc: Doc, request: Request) -> None:
    for asked in required(request.json(), "networkEndpoints"):
        if (endpoint := _endpoint(cloud, doc, asked)) not in doc["_endpoints"]:
            raise invalid("networkEndpoints", endpoint, "The endpoint is not in the group.")
        doc["_endpoints"].remove(endpoint)
        services = cloud.users(doc["selfLink"], "backendServices")
        limit = max((s["connectionDraining"]["drainingTimeoutSec"] for s in services), default=0)
        until = time.time() + min(limit, cloud.conditions.drain_time)
        doc.setdefault("_draining", {})[endpoint["instance"]] = [endpoint, until]


def endpoint_states(cloud: Compute, doc: Doc, skip: int = 0) -> Iterator[tuple[Doc, str]]:
    attached = doc["_endpoints"]
    leaving = [each for each, until in doc.get("_draining", {}).values() if until > time.time()]
    for place, endpoint in islice(enumerate(attached + leaving), skip, None):
        yield endpoint, _health(cloud, doc, endpoint) if place < len(attached) else "DRAINING"


def _list_endpoints(cloud: Compute, doc: Doc, request: Request) -> Doc:
    shown = bool(request.body) and request.json().get("healthStatus") == "SHOW"

    def rest(after: int) -> Iterator[tuple[int, Doc]]:
        for place, (endpoint, state) in enumerate(endpoint_states(cloud, doc, after), after + 1):
            healths = {"healths": [{"healthState": state}]} if shown else {}
            yield place, {"networkEndpoint": endpoint} | healths

    return listing.page(cloud, request, rest)


def _health(cloud: Compute, group: Doc, endpoint: Doc) -> str:
    instance = cloud.need(f"{scope_of(group['selfLink'])}/instances/{endpoint['instance']}")
    since = group.get("_attached", {}).get(endpoint["instance"], 0)
    checked = time.time() >= since + cloud.conditions.health_time
    return "HEALTHY" if checked and instance["status"] == "RUNNING" else "UNHEALTHY"


def _get_health(cloud: Compute, doc: Doc, request: Request) -> Doc:
    group = cloud.need(required(request.json(), "group"))
    if all(backend["group"] != group["selfLink"] for backend in doc["backends"]):
        raise invalid("resource.group", group["name"], "It is no backend of this service.")
    states = [
        each
        | {
            "instance": f"{group['zone']}/instances/{each['instance']}",
            "healthState": _health(cloud, group, each),
        }
        for each in group["_endpoints"]
    ]
    return {"kind": "compute#backendServiceGroupHealth"} | (
        {"healthStatus": states} if states else {}
    )


def forget_instance(cloud: Compute, instance: Doc) -> None:
    for group in cloud.users(f"endpoint {instance['selfLink']}", "networkEndpointGroups"):
        others = [each for each in group["_endpoints"] if each["instance"] != instance["name"]]
        cloud.save(group | {"_endpoints": others})


def _prepare_service(cloud: Compute, doc: Doc) -> None:
    checks = required(doc, "healthChecks") if doc.get("backends") else doc.get("healthChecks", [])
    doc["healthChecks"] = [_link(cloud, doc, link, "healthChecks") for link in checks]
    backends = doc["backends"] = doc.get("backends") or []
    for backend in backends:
        backend["group"] = _link(cloud, doc, required(backend, "group"), "networkEndpointGroups")
        backend.setdefault("capacityScaler", 1.0)
        limited = backend.get("maxConnections") or backend.get("maxConnectionsPerEndpoint")
        if backend.get("balancingMode") != "CONNECTION" or not limited:
            raise invalid("balancingMode", backend, "Endpoint groups need CONNECTION, and a limit.")
    check_unique("resource.backends.group", (backend["group"] for backend in backends))
    if len(backends) > 50:
        raise invalid("resource.backends", len(backends), "At most 50 backends are allowed.")
    doc.setdefault("protocol", "HTTP")
    doc.setdefault("loadBalancingScheme", "EXTERNAL")
    doc.setdefault("timeoutSec", 30)
    doc.setdefault("connectionDraining", {"drainingTimeoutSec": 0})
    doc["fingerprint"] = cloud.fingerprint()


def _prepare_proxy(cloud: Compute, doc: Doc) -> None:
    service = cloud.refer(doc, "resource.service", required(doc, "service"), "backendServices")
    if service["protocol"] not in ("TCP", "SSL"):
        raise invalid("resource.service", service["name"], "Its protocol must be TCP or SSL.")
    doc["service"] = service["selfLink"]
    doc.setdefault("proxyHeader", "NONE")


def _prepare_rule(cloud: Compute, doc: Doc) -> None:
    doc.pop("labels", None)
    proxy = cloud.refer(doc, "resource.target", required(doc, "target"), "targetTcpProxies")
    scheme = doc.setdefault("loadBalancingScheme", "EXTERNAL")
    if scheme != cloud.need(proxy["service"])["loadBalancingScheme"]:
        raise invalid("loadBalancingScheme", scheme, "It differs from the backend service's.")
    if doc.setdefault("IPProtocol", "TCP") != "TCP":
        raise invalid("resource.IPProtocol", doc["IPProtocol"], "A TCP proxy takes only TCP.")
    port = re.fullmatch(r"(\d+)(?:-\1)?", required(doc, "portRange"))
    if not port or not 1 <= int(port[1]) <= 65535:
        raise invalid("resource.portRange", doc["portRange"], "A proxy takes exactly one port.")
    ip = doc.get("IPAddress", "")
    if "/" in ip:
        ip = cloud.refer(doc, "resource.IPAddress", ip, "addresses")["address"]
    if ip and "region" in (reservation(cloud, ip) or {"region": None}):
        raise invalid("resource.IPAddress", ip, "It is not a reserved global address.")
    doc |= {"target": proxy["selfLink"], "portRange": f"{port[1]}-{port[1]}"}
    doc["IPAddress"] = ip or allocate(cloud)
    if cloud.users(_socket(doc), "forwardingRules"):
        raise invalid("resource.IPAddress", ip, "It is in use and would result in a conflict.")


def _socket(rule: Doc) -> str:
    return f"{rule['IPAddress']}:{rule['portRange']}"


KINDS = {
    "healthChecks": Kind(
        singular="healthCheck",
        scopes=("global",),
        prepare=_prepare_check,
        usage=lambda doc: {"HEALTH_CHECKS": 1},
        patchable=True,
    ),
    "networkEndpointGroups": Kind(
        singular="networkEndpointGroup",
        scopes=("zones",),
        prepare=_prepare_group,
        uses=lambda doc: [
            doc["network"],
            doc["subnetwork"],
            *(f"endpoint {doc['zone']}/instances/{e['instance']}" for e in doc["_endpoints"]),
        ],
        usage=lambda doc: {"NETWORK_ENDPOINT_GROUPS": 1},
        derive=lambda cloud, doc: {"size": len(doc["_endpoints"])},
        actions={"attachNetworkEndpoints": _attach, "detachNetworkEndpoints": _detach},
        queries={"listNetworkEndpoints": _list_endpoints},
    ),
    "backendServices": Kind(
        singular="backendService",
        scopes=("global",),
        prepare=_prepare_service,
        uses=lambda doc: [*doc["healthChecks"], *(each["group"] for each in doc["backends"])],
        usage=lambda doc: {"BACKEND_SERVICES": 1, "GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES": 1},
        queries={"getHealth": _get_health},
        patchable=True,
    ),
    "targetTcpProxies": Kind(
        singular="targetTcpProxy",
        scopes=("global",),
        prepare=_prepare_proxy,
        uses=lambda doc: [doc["service"]],
        usage=lambda doc: {"TARGET_TCP_PROXIES": 1},
    ),
    "forwardingRules": Kind(
        singular="forwardingRule",
        scopes=("global",),
        prepare=_prepare_rule,
        uses=lambda doc: [doc["target"], ip_key(doc["IPAddress"]), _socket(doc)],
        usage=lambda doc: {"GLOBAL_EXTERNAL_MANAGED_FORWARDING_RULES": 1},
        labelled=True,
    ),
}
