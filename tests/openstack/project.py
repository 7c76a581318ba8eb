"""The project around a fleet, read and changed through openstacksdk as a colleague would."""

import json
import random
import re
from functools import cached_property, partial
from typing import NamedTuple

import openstack
import pytest

from fleetform import FleetError
from fleetform.sandbox.openstack import seed
from tests.backends.openstack import until


class Sent(NamedTuple):
    method: str
    path: str
    body: dict | None
    version: str


def free_ips(count):
    """Return addresses in the first quarter of `private`, which the lab does not hand out."""
    picks = random.SystemRandom().sample(range(63 * 250), count)
    return [f"10.10.{1 + pick // 250}.{2 + pick % 250}" for pick in picks]


def ips_of(port):
    return {each["ip_address"] for each in port.fixed_ips}


class Project:
    def __init__(self, site, sent):
        self.site, self.sent, self.sdk = site, sent, site.backend.sdk
        self.sandbox = site.sandbox
        self._undo = []
        site.stocks = False

    @cached_property
    def admin(self):
        return self.sdk if self.sandbox else openstack.connect("lab-admin")

    def become_admin(self, monkeypatch):
        """Run the fleet, and read it, as an administrator."""
        if self.sandbox:
            self.use_profile(monkeypatch, username="admin")
        else:
            self.site.file["profile"], self.sdk = "lab-admin", self.admin

    def use_profile(self, monkeypatch, entry=None, **auth):
        """Reach the sandbox as a real cloud is reached: through clouds.yaml."""
        auth = {
            "auth_url": self.sandbox.environment()["OS_AUTH_URL"],
            **dict.fromkeys(("username", "password", "project_name"), "sandbox"),
            **dict.fromkeys(("user_domain_name", "project_domain_name"), "Default"),
        } | auth
        path = self.site.path.with_name("clouds.yaml")
        path.write_text(json.dumps({"clouds": {"work": {"auth": auth, **(entry or {})}}}))
        monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(path))
        self.site.file["profile"], self.site.sandbox = "work", None

    def node(self, name, /, **settings):
        """Add a named node, and return its settings for the test to edit."""
        self.site.file.setdefault("nodes", {})[name] = settings
        return settings

    def named(self, suffix):
        return f"{self.site.name}-{suffix}"

    def refusal(self, **intent):
        """Return the problems for which the plan is refused, by summary."""
        with pytest.raises(FleetError) as caught:
            self.site.plan(**intent)
        return {problem.summary: problem for problem in caught.value.problems}

    def requests(self, method, path):
        return [each for each in self.sent if each.method == method and re.search(path, each.path)]

    def boot_request(self, node):
        boots = self.requests("POST", "/servers$")
        return [each for each in boots if each.body["server"]["name"] == self.named(node)][-1]

    def actions(self):
        """Return the actions that change a server."""
        sent = (next(iter(each.body)) for each in self.requests("POST", "/servers/.*/action"))
        return [action for action in sent if action != "os-getConsoleOutput"]

    # Reading.

    def server(self, node):
        (server,) = self.sdk.compute.servers(name=f"^{self.named(node)}$")
        return server

    def port(self, suffix):
        return self.sdk.network.find_port(self.named(suffix))

    def volume(self, suffix):
        return next(iter(self.sdk.block_storage.volumes(name=self.named(suffix))), None)

    def floating_ips(self, port):
        return list(self.sdk.network.ips(port_id=self.port(port).id))

    def user_data(self, node):
        """Return it as stored, in base64. Nova shows it to administrators alone."""
        id_ = self.server(node).id
        if self.sandbox:
            return self.sandbox.store.get("server", id_)["_user_data"]
        return self.admin.compute.get_server(id_).user_data

    # Making what a fleet uses. On the lab, it is deleted after the fleet.

    def later(self, undo, *args):
        self._undo.append(partial(undo, *args))

    def clean_up(self):
        if not self.sandbox:
            self.site.clean_up()
            for undo in reversed(self._undo):
                undo()

    def make_network(self, suffix, *cidrs, **options):
        network = self.sdk.network.create_network(name=self.named(suffix), **options)
        self.later(self.sdk.network.delete_network, network)
        for index, cidr in enumerate(cidrs):
            self.sdk.network.create_subnet(
                name=f"{network.name}-{index}",
                network_id=network.id,
                cidr=cidr,
                ip_version=6 if ":" in cidr else 4,
                is_dhcp_enabled=False,
            )
        return network

    def make_security_group(self, suffix):
        group = self.sdk.network.create_security_group(name=self.named(suffix))
        self.later(self.sdk.network.delete_security_group, group)
        return group

    def make_qos_policy(self, suffix):
        if self.sandbox:
            with self.sandbox.app.stocking() as cloud:
                seed.qos_policy(cloud, self.named(suffix))
            return self.sdk.network.find_qos_policy(self.named(suffix))
        policy = self.admin.network.create_qos_policy(name=self.named(suffix), is_shared=True)
        self.later(self.admin.network.delete_qos_policy, policy)
        return policy

    def make_floating_ip(self):
        network = self.sdk.network.find_network("floating")
        address = self.sdk.network.create_ip(floating_network_id=network.id, description="theirs")
        self.later(self.sdk.network.delete_ip, address)
        return address

    def make_image(self, suffix, **options):
        formats = {"disk_format": "raw", "container_format": "bare"}
        body = {"name": self.named(suffix), **formats, **options}
        id_ = self.sdk.image.post("/images", json=body).json()["id"]
        self.later(self.sdk.image.delete_image, id_)
        headers = {"Content-Type": "application/octet-stream"}
        assert self.sdk.image.put(f"/images/{id_}/file", data=bytes(4096), headers=headers).ok
        return id_

    def make_stored(self, kind, suffix, **options):
        """Make a volume, snapshot or backup, and return once it is available."""
        cinder = self.sdk.block_storage
        made = getattr(cinder, f"create_{kind}")(name=self.named(suffix), **options)

        def status():
            reply = cinder.get(f"/{kind}s/{made.id}")
            return reply.json()[kind]["status"] if reply.ok else None

        def delete():
            getattr(cinder, f"delete_{kind}")(made)
            until(lambda: status() is None)

        self.later(delete)
        until(lambda: status() == "available")
        return made

    def make_volume(self, suffix, **options):
        return self.make_stored("volume", suffix, **({"size": 1} | options))


def edit(project, kind, id_, **changes):
    """Change the sandbox as its operator, or a failure, would."""
    with project.sandbox.app.stocking() as cloud:
        cloud.save(kind, cloud.need(kind, id_) | changes)
