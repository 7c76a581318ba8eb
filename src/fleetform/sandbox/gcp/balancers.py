"""Network Load Balancers: rule -> proxy -> backend service -> endpoint groups.

The global one is a proxy. The regional one is internal and passes packets through, with no proxy.
"""

import re
import time
from collections.abc import Iterator
from itertools import islice

from fleetform.sandbox import Doc, Request
from fleetform.sandbox.gcp import listing
from fleetform.sandbox.gcp.networks import HOLDERS, allocate, check_inside, ip_key, reservation
from fleetform.sandbox.gcp.rules import check_unique, invalid, required
from fleetform.sandbox.gcp.state import Compute, Kind, name_of, region_of, scope_of

PORTLESS = "GCE_VM_IP"
SERVING_PORT = "USE_SERVING_PORT"
MOST_RULES_ON_AN_ADDRESS = 10


def _link(cloud: Compute, doc: Doc, link: str, collection: str) -> str:
    return str(cloud.refer(doc, f"resource.{collection}", link, collection)["selfLink"])


def _prepare_check(cloud: Compute, doc: Doc) -> None:
    details = required(doc, f"{required(doc, 'type').lower()}HealthCheck")
    if details.get("portSpecification") == SERVING_PORT and "port" in details:
        raise invalid("resource.port", details["port"], "USE_SERVING_PORT takes no port.")
    if doc.setdefault("timeoutSec", 5) > doc.setdefault("checkIntervalSec", 5):
        raise invalid("resource.timeoutSec", doc["timeoutSec"], "It exceeds checkIntervalSec.")
    details.setdefault("proxyHeader", "NONE")
    doc.setdefault("healthyThreshold", 2)
    doc.setdefault("unhealthyThreshold", 2)


def _prepare_group(cloud: Compute, doc: Doc) -> None:
    if doc.setdefault("networkEndpointType", "GCE_VM_IP_PORT") not in ("GCE_VM_IP_PORT", PORTLESS):
        raise invalid("networkEndpointType", doc["networkEndpointType"], "Not in the sandbox.")
    if doc["networkEndpointType"] == PORTLESS and "defaultPort" in doc:
        raise invalid("resource.defaultPort", doc["defaultPort"], f"{PORTLESS} takes no port.")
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
    if group["networkEndpointType"] == PORTLESS:
        if asked.get("port"):
            raise invalid("port", asked["port"], f"{PORTLESS} takes no port.")
        return {"instance": name, "ipAddress": ips[0]}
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


def _fails(cloud: Compute, service: Doc) -> bool:
    check = cloud.need(service["healthChecks"][0])
    details = check[f"{check['type'].lower()}HealthCheck"]
    asked = details.get("requestPath"), str(details.get("port"))
    return not cloud.settings.failing_checks.isdisjoint(asked)


def _get_health(cloud: Compute, doc: Doc, request: Request) -> Doc:
    group = cloud.need(required(request.json(), "group"))
    if all(backend["group"] != group["selfLink"] for backend in doc["backends"]):
        raise invalid("resource.group", group["name"], "It is no backend of this service.")
    states = [
        each
        | {
            "instance": f"{group['zone']}/instances/{each['instance']}",
            "healthState": "UNHEALTHY" if _fails(cloud, doc) else _health(cloud, group, each),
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
        _take_backend(cloud, doc, backend)
    if "region" in doc:
        _take_internal_service(cloud, doc)
    check_unique("resource.backends.group", (backend["group"] for backend in backends))
    if len(backends) > 50:
        raise invalid("resource.backends", len(backends), "At most 50 backends are allowed.")
    doc.setdefault("protocol", "HTTP")
    doc.setdefault("loadBalancingScheme", "EXTERNAL")
    doc.setdefault("timeoutSec", 30)
    doc.setdefault("sessionAffinity", "NONE")
    doc.setdefault("affinityCookieTtlSec", 0)
    doc.setdefault("description", "")
    doc.setdefault("connectionDraining", {"drainingTimeoutSec": 0})
    doc["fingerprint"] = cloud.fingerprint()


def _take_backend(cloud: Compute, doc: Doc, backend: Doc) -> None:
    link, passes_through = required(backend, "group"), "region" in doc
    group = cloud.refer(doc, "resource.backends.group", link, "networkEndpointGroups")
    backend["group"] = group["selfLink"]
    if (group["networkEndpointType"] == PORTLESS) != passes_through:
        raise invalid("resource.backends.group", link, "Its type does not suit the service.")
    is_limited = bool(backend.get("maxConnections") or backend.get("maxConnectionsPerEndpoint"))
    if backend.get("balancingMode") != "CONNECTION" or is_limited == passes_through:
        why = "Endpoint groups need CONNECTION, with a limit only behind a proxy."
        raise invalid("balancingMode", backend, why)
    if not passes_through:
        backend.setdefault("capacityScaler", 1.0)


def _take_internal_service(cloud: Compute, doc: Doc) -> None:
    if doc.get("loadBalancingScheme") != "INTERNAL":
        raise invalid("loadBalancingScheme", doc.get("loadBalancingScheme"), "Not in the sandbox.")
    doc.setdefault("protocol", "TCP")
    if link := doc.get("network"):
        doc["network"] = _link(cloud, doc, link, "networks")
    groups = [cloud.need(backend["group"]) for backend in doc["backends"]]
    regions = {region_of(each["selfLink"]) for each in (doc, *groups)}
    if len(regions) > 1 or len({each.get("network") for each in (doc, *groups)} - {None}) > 1:
        raise invalid("resource.backends", doc["name"], "They must share a region and a network.")
    for check in map(cloud.need, doc["healthChecks"]):
        if check[f"{check['type'].lower()}HealthCheck"].get("portSpecification") == SERVING_PORT:
            raise invalid("resource.healthChecks", check["name"], "It needs a fixed port.")


def _prepare_proxy(cloud: Compute, doc: Doc) -> None:
    service = cloud.refer(doc, "resource.service", required(doc, "service"), "backendServices")
    if service["protocol"] not in ("TCP", "SSL"):
        raise invalid("resource.service", service["name"], "Its protocol must be TCP or SSL.")
    doc["service"] = service["selfLink"]
    doc.setdefault("proxyHeader", "NONE")


def _prepare_rule(cloud: Compute, doc: Doc) -> None:
    doc.pop("labels", None)
    doc.setdefault("networkTier", "PREMIUM")
    if "region" in doc:
        _take_internal_rule(cloud, doc)
    else:
        _take_global_rule(cloud, doc)
    if any(cloud.users(socket, "forwardingRules") for socket in _sockets(doc)):
        why = "It is in use and would result in a conflict."
        raise invalid("resource.IPAddress", doc["IPAddress"], why)


def _take_internal_rule(cloud: Compute, doc: Doc) -> None:
    link = required(doc, "backendService")
    service = cloud.refer(doc, "resource.backendService", link, "backendServices")
    subnet = cloud.refer(doc, "resource.subnetwork", required(doc, "subnetwork"), "subnetworks")
    network = service.get("network", subnet["network"])
    if {service.get("region"), subnet["region"]} != {doc["region"]} or network != subnet["network"]:
        raise invalid("resource.backendService", link, "It is in another region or network.")
    if doc.get("loadBalancingScheme") != service["loadBalancingScheme"]:
        raise invalid("loadBalancingScheme", doc["name"], "It differs from the backend service's.")
    if "portRange" in doc or len(required(doc, "ports")) > 5:
        raise invalid("resource.ports", doc.get("ports"), "It takes up to five, and no range.")
    ip = doc.get("IPAddress") or allocate(cloud, subnet)
    if "/" in ip:
        ip = cloud.refer(doc, "resource.IPAddress", ip, "addresses")["address"]
    check_inside("resource.IPAddress", ip, subnet)
    is_shared = (reservation(cloud, ip, network) or {}).get("purpose") == "SHARED_LOADBALANCER_VIP"
    users = cloud.users(ip_key(ip, network), *HOLDERS)
    if len(users) >= (MOST_RULES_ON_AN_ADDRESS if is_shared else 1):
        raise invalid("resource.IPAddress", ip, "It is in use, and cannot be shared any further.")
    doc.setdefault("IPProtocol", "TCP")
    doc |= {"backendService": service["selfLink"], "subnetwork": subnet["selfLink"]}
    doc |= {"network": network, "IPAddress": ip}


def _take_global_rule(cloud: Compute, doc: Doc) -> None:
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


def _sockets(rule: Doc) -> list[str]:
    ports = rule.get("ports") or [rule["portRange"]]
    return [f"{rule['IPAddress']}:{port}{rule.get('network', '')}" for port in ports]


def _rule_uses(rule: Doc) -> list[str]:
    links = (rule.get(key) for key in ("target", "backendService", "subnetwork"))
    held = ip_key(rule["IPAddress"], rule.get("network", ""))
    return [*filter(None, links), held, *_sockets(rule)]


def _service_uses(service: Doc) -> list[str]:
    groups = (each["group"] for each in service["backends"])
    return [*service["healthChecks"], *groups, *filter(None, [service.get("network")])]


def _service_usage(service: Doc) -> dict[str, int]:
    if "region" in service:
        return {"REGIONAL_INTERNAL_LB_BACKEND_SERVICES": 1}
    return {"BACKEND_SERVICES": 1, "GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES": 1}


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
        scopes=("global", "regions"),
        prepare=_prepare_service,
        uses=_service_uses,
        usage=_service_usage,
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
        scopes=("global", "regions"),
        prepare=_prepare_rule,
        uses=_rule_uses,
        usage=lambda doc: (
            {} if "region" in doc else {"GLOBAL_EXTERNAL_MANAGED_FORWARDING_RULES": 1}
        ),
        labelled=True,
    ),
}
