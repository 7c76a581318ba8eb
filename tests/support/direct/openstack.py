from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlencode

from fleetform.clouds.openstack.client import client
from fleetform.clouds.openstack.client.service import Service
from fleetform.model.plan import Target
from fleetform.sandbox import Request
from fleetform.sandbox.openstack.cloud import PROJECT_ID
from fleetform.sandbox.openstack.keystone import ROLES
from tests.support.direct import encoded, http_response

ROOTS = {
    "compute": ("/compute/v2.1", 100),
    "network": ("/network/v2.0", 0),
    "block-storage": ("/volume/v3", 70),
    "image": ("/image/v2", 0),
    "load-balancer": ("/load-balancer/v2.0", 0),
}


def connect(sandbox, replace, send):
    """Return the function that makes a signed-in request."""
    user = {"name": "sandbox", "password": "sandbox", "domain": {"name": "Default"}}
    auth = {
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"id": PROJECT_ID}},
    }
    signing_in = Request("POST", "/identity/v3/auth/tokens", {}, encoded({"auth": auth}))
    token, nobody = sandbox._work(signing_in).headers["X-Subject-Token"], Mock()

    def request(service, method, path, version=None, query=None, body=None):
        headers = {"x-auth-token": token}
        if version:
            name = "volume" if service == "block-storage" else service
            headers["openstack-api-version"] = f"{name} {version}"
        target = ROOTS[service][0] + path + (f"?{urlencode(query, doseq=True)}" if query else "")
        return Request(method, target, headers, encoded(body))

    def discover(service, _):
        def carry(path, method, *, microversion, params=None, json=None, **_):
            made = request(service.type, method, path, microversion, params, json)
            return http_response(send(made, method != "GET"))

        service._proxy = SimpleNamespace(request=carry)
        service.newest, service.present = ROOTS[service.type][1], True

    def sign_in(signed_in):
        signed_in.project_id, signed_in.roles = PROJECT_ID, tuple(ROLES)
        return Target("openstack", "sandbox", "sandbox", "RegionOne", sandbox=True)

    replace(Service, "_discover", discover)
    replace(client, "sign_in", lambda *_: nobody)
    replace(client.Client, "_sign_in", sign_in)
    return request
