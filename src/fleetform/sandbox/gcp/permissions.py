"""IAM, as far as the permission of each method. Those on what it refers to are not checked."""

from fleetform.sandbox import HttpError, Request
from fleetform.sandbox.gcp.state import Compute


def _grant(**verbs: str) -> frozenset[str]:
    return frozenset(f"{sort}.{verb}" for sort, text in verbs.items() for verb in text.split())


# What the manual asks for.
DOCUMENTED = _grant(
    acceleratorTypes="get list",
    addresses="list get create delete use createInternal deleteInternal useInternal setLabels",
    backendServices="list get create update delete use",
    disks="list get create delete use resize setLabels update createSnapshot",
    diskTypes="get list",
    firewalls="list get create update delete",
    globalAddresses="list get create delete use setLabels",
    globalForwardingRules="list get create delete setLabels",
    globalOperations="list get",
    healthChecks="list get create update delete useReadOnly",
    images="get list getFromFamily useReadOnly",
    instances="list get create delete start stop resume use update setMetadata setLabels setTags "
    "setMachineType setName setServiceAccount setDeletionProtection setDiskAutoDelete "
    "attachDisk detachDisk addAccessConfig deleteAccessConfig getSerialPortOutput",
    machineTypes="get list",
    networkEndpointGroups="list get create delete use attachNetworkEndpoints "
    "detachNetworkEndpoints",
    networks="list get create delete use updatePolicy",
    projects="get",
    regionOperations="get",
    regions="list",
    resourcePolicies="list get create delete use",
    routers="list get create update delete",
    routes="list",
    snapshots="get list create delete setLabels useReadOnly",
    subnetworks="list get create delete use useExternalIp",
    targetTcpProxies="list get create delete use",
    zoneOperations="get",
)
# The part of that which is left to somebody who may manage instances, and only read networking.
INSTANCE_ADMIN = DOCUMENTED - _grant(
    addresses="create delete setLabels",
    backendServices="create update delete use",
    firewalls="create update delete",
    globalAddresses="create delete setLabels",
    globalForwardingRules="create delete setLabels",
    healthChecks="create update delete useReadOnly",
    networks="create delete updatePolicy",
    routers="create update delete",
    subnetworks="create delete",
    targetTcpProxies="create delete use",
)
_VERBS = {"POST": "create", "DELETE": "delete", "PATCH": "update", "PUT": "update", "GET": "get"}
_METHODS = {
    **dict.fromkeys(("getHealth", "listNetworkEndpoints", "wait"), "get"),
    "serialPort": "getSerialPortOutput",
}


def check(cloud: Compute, request: Request, path: str) -> None:
    granted = cloud.conditions.permissions
    if granted is not None and (needed := _needed(cloud, request, path)) not in granted:
        raise HttpError(403, f"Required 'compute.{needed}' permission for '{path}'", "forbidden")


def _needed(cloud: Compute, request: Request, path: str) -> str:
    words = path.split("/")[2:]
    if len(words) < 2:
        return f"{words[0]}.list" if words else "projects.get"
    scope = words[0]
    sort, *rest = words[2 if scope in ("zones", "regions") else 1 :] or words
    verb = _VERBS.get(request.method, "")
    if rest[:1] == ["family"]:
        verb = "getFromFamily"
    elif rest[1:]:
        verb = _METHODS.get(rest[1], rest[1])
    elif verb == "get" and not rest:
        verb = "list"
    if sort == "addresses" and verb in ("create", "delete"):
        address = request.json() if verb == "create" else cloud.get(path)
        verb += "Internal" if not address or address.get("addressType") == "INTERNAL" else ""
    if sort == "operations":
        sort = {"zones": "zone", "regions": "region"}.get(scope, "global") + "Operations"
    elif scope == "global" and sort in ("addresses", "forwardingRules"):
        sort = f"global{sort[0].upper()}{sort[1:]}"
    return f"{sort}.{verb}"
