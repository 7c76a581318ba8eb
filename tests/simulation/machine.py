"""The real engine, OpenStack driver and sandbox, with no threads, sockets or real time.

Requests go straight to the sandbox after seeded delays on a virtual clock. So a sequence of runs
with production timeouts takes a fraction of a second, and its seed fixes its edits, faults and
kills. The order of concurrent requests can still differ between processes.
"""

import asyncio
import json
import selectors
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import Mock, patch
from urllib.parse import urlencode

import requests

from fleetform.clouds.openstack.client import client
from fleetform.clouds.openstack.client.service import Service
from fleetform.engine.calls import Calls
from fleetform.model.plan import Target
from fleetform.sandbox import Request, Sandbox, Settings
from fleetform.sandbox.openstack.cloud import PROJECT_ID

ROOTS = {
    "compute": ("/compute/v2.1", 100),
    "network": ("/network/v2.0", 0),
    "block-storage": ("/volume/v3", 70),
    "image": ("/image/v2", 0),
    "load-balancer": ("/load-balancer/v2.0", 0),
}


class Machine(ExitStack):
    def __init__(self, dice):
        super().__init__()
        self.dice, self.now = dice, 1_800_000_000.0
        self.writes_left = None  # The run is killed when these are used up.
        self.dead = False
        self.on_write = lambda method, path, body: None

    def __enter__(self):
        machine, nobody = self, Mock()

        def select(_, timeout):
            assert timeout is not None, "the run waits for something that can never happen"
            machine.now += timeout + 1e-6
            return []

        async def on_thread(_, call):
            await asyncio.sleep(machine.dice.uniform(0.02, 0.3))
            if machine.dead:
                raise asyncio.CancelledError
            try:
                return call()
            finally:
                await asyncio.sleep(machine.dice.uniform(0, 0.1))

        def discover(service, _):
            service.present, service.newest = True, ROOTS[service.type][1]
            service._proxy = SimpleNamespace(
                request=lambda *a, **k: machine.send(service.type, *a, **k)
            )

        def sign_in(signed_in):
            signed_in.project_id = PROJECT_ID
            return Target("openstack", "sandbox", "sandbox", "RegionOne", sandbox=True)

        for owner, name, value in [
            (time, "time", lambda: self.now),
            (time, "monotonic", lambda: self.now),
            (selectors.DefaultSelector, "select", select),
            (Calls, "_on_thread", on_thread),
            (Service, "_discover", discover),
            (client, "sign_in", lambda *_: nobody),
            (client.Client, "_sign_in", sign_in),
        ]:
            self.enter_context(patch.object(owner, name, value))
        settings = Settings(boot_time=8, transition_time=1, token_lifetime=1e9)
        settings.seed = self.dice.getrandbits(32)
        self.sandbox = Sandbox("openstack", settings=settings)
        self.callback(self.sandbox.__exit__)
        user = {"name": "sandbox", "password": "sandbox", "domain": {"name": "Default"}}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"id": PROJECT_ID}},
        }
        request = Request(
            "POST", "/identity/v3/auth/tokens", {}, json.dumps({"auth": auth}).encode()
        )
        self.token = self.sandbox._work(request).headers["X-Subject-Token"]
        return self

    def request(self, service, method, path, version=None, query=None, body=None):
        headers = {"x-auth-token": self.token}
        if version:
            name = "volume" if service == "block-storage" else service
            headers["openstack-api-version"] = f"{name} {version}"
        target = ROOTS[service][0] + path + (f"?{urlencode(query, doseq=True)}" if query else "")
        return Request(method, target, headers, b"" if body is None else json.dumps(body).encode())

    def ask(self, service, method, path, body=None):
        """Call the sandbox as other software would, untouched by faults."""
        version = "2.60" if service == "compute" else None
        return self.sandbox._work(self.request(service, method, path, version, body=body))

    def send(self, service, path, method, *, microversion, params=None, **options):
        if method != "GET":
            self.count_write()
            self.on_write(method, path, options.get("json"))
        request = self.request(service, method, path, microversion, params, options.get("json"))
        reply = self.sandbox._respond(request)
        if method != "GET":
            self.count_write()
        if reply is None:
            raise requests.ConnectionError
        response = requests.Response()
        response.status_code = reply.status
        response.headers.update(reply.headers)
        response._content = b"" if reply.body is None else json.dumps(reply.body).encode()
        return response

    def count_write(self):
        """Called just before and just after each write, which are the moments to kill at."""
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                self.dead, self.writes_left = True, None
                for task in asyncio.all_tasks():
                    task.cancel()
                raise asyncio.CancelledError
