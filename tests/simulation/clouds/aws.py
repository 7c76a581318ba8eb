import json
import pickle
import re
import uuid
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import ClassVar
from urllib.parse import urlencode

import botocore.session
from botocore import xform_name
from botocore.exceptions import ClientError, ConnectionClosedError
from botocore.handlers import base64_encode_user_data
from botocore.parsers import ResponseParserFactory
from botocore.serialize import create_serializer
from moto.ec2.models.instance_types import INSTANCE_TYPES

from fleetform.clouds.aws.client.session import SERVICES, Session
from fleetform.sandbox import Request
from fleetform.sandbox.aws import account
from tests.simulation.clouds import base
from tests.simulation.clouds.base import BUSY, OFF, UP, Server, Sight

REGION = "us-east-1"
STATES = {"running": UP, "stopped": OFF}


@cache
def _protocol(service):
    model = botocore.session.Session().get_service_model(SERVICES[service])
    parsers = ResponseParserFactory()
    parsers.set_parser_defaults(timestamp_parser=str)
    names = {xform_name(name): name for name in model.operation_names}
    return model, names, create_serializer(model.protocol), parsers.create_parser(model.protocol)


@lru_cache(64)
def _parsed(parser, operation, status, headers, body):
    """Pickled, which is the quickest way to give each caller a copy."""
    response = {"status_code": status, "headers": dict(headers), "body": body}
    return pickle.dumps(parser.parse(response, operation.output_shape))


class Client:
    """botocore's own wire format, without its costly signing, endpoint rules and hooks."""

    meta = SimpleNamespace(region_name=REGION, endpoint_url="http://simulated")

    def __init__(self, service, send):
        self._service, self._send = service, send

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, /, **params):
        model, names, serializer, parser = _protocol(self._service)
        operation = model.operation_model(names[name])
        for member in operation.idempotent_members:
            params.setdefault(member, str(uuid.uuid4()))
        if name == "run_instances":
            base64_encode_user_data(params)
        wire = serializer.serialize_to_request(params, operation)
        body = urlencode(wire["body"]).encode() if isinstance(wire["body"], dict) else wire["body"]
        headers = {key.lower(): value for key, value in wire["headers"].items()}
        headers["authorization"] = f"Credential=x/1/{REGION}/{model.signing_name}/"
        writes = not name.startswith(("describe", "get", "list"))
        if (reply := self._send(Request("POST", "/", headers, body), writes)) is None:
            raise ConnectionClosedError(endpoint_url=self.meta.endpoint_url)
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = tuple(reply.headers.items())
        parsed = pickle.loads(_parsed(parser, operation, reply.status, headers, content))
        if reply.status >= 300:
            raise ClientError(parsed, operation.name)
        return parsed


class Cloud(base.Cloud):
    head: ClassVar = {"region": REGION}

    def __init__(self, machine):
        super().__init__(machine)
        machine.replace(Session, "client", lambda _, service: Client(service, machine.send))
        self.ec2 = Client("ec2", lambda request, _: self.sandbox._work(request))
        self._handle, self._replies, self._state = self.sandbox.app.handle, {}, None
        self._writes = 0
        machine.replace(self.sandbox.app, "handle", self._handle_once)

    def _handle_once(self, request):
        """moto words replies slowly, so a read of an unchanged account gets the earlier reply."""
        if re.search(rb"KeyPair|=key-|=GetCallerIdentity|QuotaCode", request.body):
            return self._handle(request)  # Such as the lease's, which change nothing else.
        if not request.body.startswith(b"Action=Describe") or self.sandbox.settings.listing_lag:
            self._writes += 1
            return self._handle(request)
        owner = self.sandbox.app._account
        with owner.mounted():
            owner.advance(self.machine.now)
        if (state := (self._writes, owner._events[:1], len(owner.stocked))) != self._state:
            self._state, self._replies = state, {}
        if request.body not in self._replies:
            self._replies[request.body] = self._handle(request)
        return self._replies[request.body]

    def look(self):
        owner = self.sandbox.app._account
        with owner.mounted():
            owner.advance(self.machine.now)
            ec2, elb = owner.region(REGION), account.elbv2_backends[account.ID][REGION]
            running = (each for each in ec2.instances.values() if each.state != "terminated")
            servers = {each.id: _server(ec2, each) for each in running}
            groups = (group for groups in ec2.groups.values() for group in groups.values())
            tags = elb.tagging_service.get_tag_dict_for_resource
            things = {
                "disks": ec2.volumes,
                "nics": ec2.enis,
                "addresses": (each.public_ip for each in ec2.addresses),
                "security groups": (group.id for group in groups),
                "server groups": ec2.placement_groups,
                "networks": ec2.vpcs,
                "routers": ec2.internet_gateways,
                "records": ec2.key_pairs,
                "snapshots": ec2.snapshots,
                "balancers": elb.load_balancers,
                "pools": elb.target_groups,
                "listeners": (
                    base.Listener(arn, int(each.port), tags(arn).get("fleetform:node", ""))
                    for balancer in elb.load_balancers.values()
                    for arn, each in balancer.listeners.items()
                ),
            }
            return Sight(servers, {sort: frozenset(ids) for sort, ids in things.items()})

    def expected_counts(self, fleet, nodes):
        settings = [node.settings for node in nodes]
        return {
            "disks": base.made_volumes(nodes) + len(nodes),
            "nics": sum(len(each.nics) for each in settings),
            "addresses": base.made_addresses(settings),
            "balancers": len(fleet.load_balancers),
            "listeners": base.listeners(fleet),
            "pools": base.listeners(fleet),
            "records": 0,
        }

    def _add_volume(self, zone, tags, **more):
        specs = {"TagSpecifications": [{"ResourceType": "volume", "Tags": tags}]} if tags else {}
        return self.ec2.create_volume(AvailabilityZone=zone, **specs, **more)["VolumeId"]

    def _volume(self, disk):
        return self.ec2.describe_volumes(VolumeIds=[disk])["Volumes"][0]

    def delete(self, server):
        self.ec2.terminate_instances(InstanceIds=[server.id])

    def stop(self, server):
        self.ec2.stop_instances(InstanceIds=[server.id])

    def annotate(self, server):
        self.ec2.create_tags(Resources=[server.id], Tags=[{"Key": "theirs", "Value": "x"}])

    def lock(self, server, locked):
        flag = {"Value": locked}
        self.ec2.modify_instance_attribute(InstanceId=server.id, DisableApiTermination=flag)

    def add_stranger(self):
        mark = {"format": "1", "fleet": "demo2", "node": "db-1", "role": "volume/data"}
        tags = [{"Key": f"fleetform:{key}", "Value": value} for key, value in mark.items()]
        self._add_volume(f"{REGION}a", tags, Size=1)

    def copy(self, disk):
        doc, snapshot = self._volume(disk), self.ec2.create_snapshot(VolumeId=disk)["SnapshotId"]
        self._add_volume(doc["AvailabilityZone"], doc.get("Tags"), SnapshotId=snapshot)

    def delete_disk(self, disk):
        self.ec2.delete_volume(VolumeId=disk)

    def snapshot(self, disk):
        made = self.ec2.create_snapshot(VolumeId=disk)["SnapshotId"]
        return lambda: self.ec2.delete_snapshot(SnapshotId=made)

    def swap_disk(self, server, disk):
        device = self._volume(disk)["Attachments"][0]["Device"]
        self.ec2.detach_volume(VolumeId=disk, InstanceId=server.id, Device=device)
        theirs = self._add_volume(server.zone, None, Size=1)
        self.ec2.attach_volume(VolumeId=theirs, InstanceId=server.id, Device=device)

    def take_address(self, server):
        for doc in self.ec2.describe_addresses()["Addresses"]:
            if doc["PublicIp"] in server.public:
                self.ec2.disassociate_address(AssociationId=doc["AssociationId"])


def _server(ec2, instance):
    tags, nics = dict(ec2.tags[instance.id]), instance.nics.values()
    disks = {name: each.volume_id for name, each in instance.block_device_mapping.items()}
    return Server(
        id=instance.id,
        name=tags.get("Name", ""),
        state=STATES.get(instance.state, BUSY),
        zone=instance.placement.zone,
        flavor=instance.instance_type,
        root=disks.pop(instance.root_device_name, ""),
        disks=frozenset(disks.values()),
        ips=frozenset(nic.private_ip_address for nic in nics),
        public=frozenset(nic.public_ip for nic in nics if nic.public_ip),
        metadata=tags,
        has_local_disks=INSTANCE_TYPES[instance.instance_type]["InstanceStorageSupported"],
        going=instance.state == "shutting-down",
    )
