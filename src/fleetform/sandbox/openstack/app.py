"""Takes a request to its service."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fleetform.sandbox import HttpError, Request, Response, Settings, Store
from fleetform.sandbox.openstack import cinder, glance, keystone, neutron, nova, octavia, seed
from fleetform.sandbox.openstack.cloud import PROJECT_ID, QUOTAS, Call, Cloud, new_id
from fleetform.sandbox.openstack.service import (
    CINDER_NEWEST,
    KEYSTONE,
    NEUTRON,
    NOVA,
    NOVA_NEWEST,
    SERVICES,
    Service,
    error_body,
    offered,
)

if TYPE_CHECKING:
    from fleetform.spec.fleet import Fleet

# Importing a service adds its routes.
__all__ = ["App", "cinder", "glance", "neutron", "nova", "octavia"]

# Octavia answers under both v2 and v2.0, and older clients put the project into the path.
PATH = re.compile(rf"/([^/]*)(?:/(v[0-9.]+))?(?:/{PROJECT_ID})?(.*)")


class App:
    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        if unknown := ", ".join(sorted(settings.quotas.keys() - QUOTAS.keys())):
            raise ValueError(f"Unknown quota {unknown}. Use one of: {', '.join(QUOTAS)}.")
        self.cloud = Cloud(store, settings, url)
        self._newest(NOVA)
        if not store.counter("seeded"):
            store.counter("seeded", 1)
            with self.stocking():
                seed.basics(self.cloud)

    def environment(self) -> dict[str, str]:
        return {
            "OS_AUTH_TYPE": "password",
            "OS_AUTH_URL": KEYSTONE.endpoint(self.cloud.url),
            "OS_IDENTITY_API_VERSION": "3",
            "OS_USERNAME": "sandbox",
            "OS_PASSWORD": keystone.PASSWORD,
            "OS_PROJECT_NAME": keystone.PROJECT,
            "OS_USER_DOMAIN_NAME": keystone.DOMAIN["name"],
            "OS_PROJECT_DOMAIN_NAME": keystone.DOMAIN["name"],
            "OS_REGION_NAME": keystone.REGION,
        }

    @contextmanager
    def stocking(self) -> Iterator[Cloud]:
        """Lends the cloud to someone acting as its operator, for the functions in `seed`."""
        with self.cloud.store.transaction():
            self.cloud.catch_up()
            self.cloud.stocking = True
            try:
                yield self.cloud
            finally:
                self.cloud.stocking = False

    def stock(self, fleet: "Fleet") -> None:
        # Imported here, so that serving alone does not load the fleet file's models.
        from fleetform.sandbox.openstack.stock import stock

        with self.stocking() as cloud:
            stock(cloud, fleet)

    def handle(self, request: Request) -> Response:
        self.cloud.catch_up()
        try:
            with self.cloud.store.transaction():  # A refusal undoes this request's work alone.
                response = self._dispatch(request)
        except HttpError as error:
            response = self.render_error(request, error)
        response.headers["X-OpenStack-Request-Id"] = f"req-{new_id()}"
        return response

    def render_error(self, request: Request, error: HttpError) -> Response:
        service = SERVICES.get(request.path.removeprefix("/").partition("/")[0])
        return Response(error.status, error_body(service, error))

    def _newest(self, service: Service) -> int:
        if service is not NOVA:
            return 44 if self.cloud.variant == "old-release" else CINDER_NEWEST
        wanted = self.cloud.settings.nova_microversion
        if not (found := re.fullmatch(r"2\.([1-9][0-9]*)", wanted)) or int(found[1]) > NOVA_NEWEST:
            raise ValueError(f"Nova's microversion must be from 2.1 to 2.{NOVA_NEWEST}: {wanted}.")
        return int(found[1])

    def _dispatch(self, request: Request) -> Response:
        parts = PATH.fullmatch(request.path)
        if not parts or SERVICES.get(parts[1]) not in offered(self.cloud.variant):
            raise HttpError(404, f"The sandbox does not offer {request.path}.")
        service, root, path = SERVICES[parts[1]], parts[2], parts[3]
        if root not in (service.root, f"{service.root}.0") and (root or path.strip("/")):
            raise HttpError(404, f"The sandbox does not offer {request.path}.")
        if not path.strip("/"):
            return self._discover(service, whole=not root)
        signing_in = service is KEYSTONE and request.method == "POST"
        call = Call(request, "" if signing_in else keystone.authenticate(self.cloud, request))
        self.cloud.privileged = call.user_id == keystone.ADMIN_ID
        if service.oldest:
            call.version = service.microversion(request, self._newest(service))
        if service is NEUTRON and not neutron.info.serves(self.cloud, path):
            raise HttpError(404, "The resource could not be found.")
        handler, arguments = service.router.match(request.method, path)
        response: Response = handler(self.cloud, call, **arguments)
        if service.oldest:
            version = f"{service.oldest[0]}.{call.version}"
            response.headers["OpenStack-API-Version"] = f"{service.prefix} {version}"
            if service is NOVA:
                response.headers["X-OpenStack-Nova-API-Version"] = version
        return response

    def _discover(self, service: Service, *, whole: bool) -> Response:
        versions = service.discovery(self.cloud.url, self._newest(service))
        if not whole:
            return Response(200, {"version": versions[-1]})
        if service is KEYSTONE:
            return Response(300, {"versions": {"values": versions}})
        return Response(200, {"versions": versions})
