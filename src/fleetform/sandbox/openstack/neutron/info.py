"""What a member can only read in Neutron: extensions, quotas and QoS policies."""

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, indexed, public
from fleetform.sandbox.openstack.neutron.resource import STANDARD_FIELDS, forbidden
from fleetform.sandbox.openstack.paging import field_filters, page, select
from fleetform.sandbox.openstack.service import NEUTRON

route = NEUTRON.router.route
indexed("qos_policy", "id", "name")
QUOTAS = (
    "network",
    "subnet",
    "router",
    "port",
    "floatingip",
    "security_group",
    "security_group_rule",
)
EXTENSIONS = (
    *("allowed-address-pairs", "binding", "dns-domain-ports", "dns-integration", "external-net"),
    *("empty-string-filtering", "extra_dhcp_opt", "filter-validation", "fip-port-details"),
    *("net-mtu", "pagination", "port-security", "port-security-groups-filtering", "project-id"),
    *("qos", "qos-fip", "quota_details", "quotas", "revision-if-match", "router", "security-group"),
    *("standard-attr-description", "standard-attr-revisions", "standard-attr-tag"),
    *("standard-attr-timestamp", "stateful-security-group", "tag-creation", "net-mtu-writable"),
)


# By variant, the extension that it lacks and the paths that come with that.
ABSENT = {
    "provider-only": ("router", ("/floatingips", "/routers")),
    "no-security-groups": ("security-group", ("/security-group",)),
}


def serves(cloud: Cloud, path: str) -> bool:
    return not path.startswith(ABSENT.get(cloud.variant, ("", ()))[1])


def _aliases(cloud: Cloud) -> list[str]:
    absent = ABSENT.get(cloud.variant, ("", ()))[0]
    more = ("ip_allocation", "l2_adjacency") if cloud.variant == "routed" else ()
    return [alias for alias in (*EXTENSIONS, *more) if alias != absent]


def _extension(alias: str) -> Doc:
    return {"alias": alias, "name": alias, "description": "", "updated": "", "links": []}


@route("GET", "/extensions")
def list_extensions(cloud: Cloud, call: Call) -> Response:
    return Response(200, {"extensions": [_extension(alias) for alias in _aliases(cloud)]})


@route("GET", "/extensions/{alias}")
def show_extension(cloud: Cloud, call: Call, alias: str) -> Response:
    if alias not in _aliases(cloud):
        raise HttpError(404, f"Extension with alias {alias} does not exist")
    return Response(200, {"extension": _extension(alias)})


@route("GET", "/quotas/{project}")
@route("GET", "/quotas/{project}/details")
@route("GET", "/quotas/{project}/details.json")
def show_quota(cloud: Cloud, call: Call, project: str) -> Response:
    if project != PROJECT_ID:
        raise forbidden("rule:get_quota")
    if "/details" not in call.request.path:
        return Response(200, {"quota": {name: cloud.limit(name) for name in QUOTAS}})
    quota = {n: {"limit": cloud.limit(n), "used": cloud.used(n), "reserved": 0} for n in QUOTAS}
    return Response(200, {"quota": quota})


@route("GET", "/qos/policies")
def list_policies(cloud: Cloud, call: Call) -> Response:
    filters = field_filters(call.request, (*STANDARD_FIELDS, "name", "shared", "is_default"))
    policies = select(cloud, call.request, "qos_policy", filters, bad_marker=404)
    return page(cloud, call.request, "policies", policies)


@route("GET", "/qos/policies/{id}")
def show_policy(cloud: Cloud, call: Call, id: str) -> Response:
    return Response(200, {"policy": public(cloud.need("qos_policy", id))})


@route("POST", "/qos/policies")
def create_policy(cloud: Cloud, call: Call) -> Response:
    raise forbidden("rule:create_policy")
