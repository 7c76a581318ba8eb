"""The driver against moto with none of the sandbox's layer, as `moto_server` would answer."""

import re
import threading

import pytest
from moto.core.base_backend import BackendDict
from moto.core.request import Request

from fleetform.sandbox import Response
from fleetform.sandbox.server import Server
from tests.backends import aws
from tests.support.site import Site


def responders():
    from moto.ec2.responses import EC2Response
    from moto.elbv2.responses import ELBV2Response
    from moto.iam.responses import IamResponse
    from moto.servicequotas.responses import ServiceQuotasResponse
    from moto.sts.responses import TokenResponse

    return {
        "ec2": EC2Response,
        "elasticloadbalancing": ELBV2Response,
        "iam": IamResponse,
        "servicequotas": ServiceQuotasResponse,
        "sts": TokenResponse,
    }


class Plain(aws.Backend):
    sandbox = url = None

    def __enter__(self):
        self._turn, self._responders = threading.Lock(), responders()
        self._http = Server(0, self._respond)
        self._http.start()
        self.url = self._http.url
        return self

    def __exit__(self, *_):
        self._http.stop()
        BackendDict.reset()

    def _respond(self, request):
        service = re.search(r"/([a-z0-9]+)/aws4_request", request.headers["authorization"])[1]
        theirs = Request.from_primitives("POST", f"{self.url}/", request.headers, request.body)
        try:
            with self._turn:
                status, _, body = self._responders[service].dispatch(theirs)
        except Exception:
            return Response(500, b"<!doctype html>\n<title>500 Internal Server Error</title>\n")
        return Response(status, body.encode())

    def placement_groups(self):
        return []


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    with Plain() as backend:
        monkeypatch.setenv("AWS_ENDPOINT_URL", backend.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        yield Site(backend, tmp_path)


def test_a_fleet_is_built_rolled_shrunk_and_destroyed(site):
    ec2 = site.backend.ec2
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    for name, block in (("front", "10.0.0.0/20"), ("back", "10.0.16.0/20")):
        named = [{"ResourceType": "subnet", "Tags": [{"Key": "Name", "Value": name}]}]
        zone = site.backend.zones[1]
        ec2.create_subnet(
            VpcId=vpc, CidrBlock=block, AvailabilityZone=zone, TagSpecifications=named
        )
    aws.client("iam", site.backend.url).create_instance_profile(InstanceProfileName="node")
    site.group(
        "app",
        count=2,
        image=ec2.register_image(Name="base")["ImageId"],
        iam_instance_profile="node",
        nics=[{"subnet": "front"}, {"subnet": "back", "hotplug": True}],
        boot_volume={"size": 20, "type": "gp3"},
        volumes={"data": {"size": 5}},
        floating_ip=True,
        allow=[{"port": 22, "from": ["192.0.2.0/24", "app"]}],
        metadata={"role": "web"},
        rollout={"ready": "true"},  # No guest boots, so no console can show it.
    )
    ssh = {"ssh": {"targets": "app", "first_port": 2200, "target_port": 22}}
    web = {"web": {"targets": "app", "port": 80}}
    site.file["load_balancers"] = {"lb": {"subnet": "front", "per_node": ssh, "services": web}}

    site.converge()
    old, forwards = site.servers(), site.backend.forwards(site.name)
    assert [(len(s.ips), len(s.volumes), len(s.floating_ips)) for s in old.values()] == [
        (2, 1, 1)
    ] * 2
    assert {port: len(targets) for port, targets in forwards.items()} == {80: 2, 2200: 1, 2201: 1}

    site.group("app", generation=1)
    site.converge()
    for node, new in site.servers().items():
        kept = old[node].ips, old[node].volumes, old[node].floating_ips
        assert new.id != old[node].id and (new.ips, new.volumes, new.floating_ips) == kept
    assert site.backend.forwards(site.name) == forwards

    site.group("app", count=1, flavor=site.backend.flavors[1])
    site.converge()
    assert [server.flavor for server in site.servers().values()] == [site.backend.flavors[1]]

    site.destroy()
    assert not site.resource_counts()
