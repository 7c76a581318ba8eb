import json
import pickle
import re
import time
import uuid
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from urllib.parse import urlencode

import botocore.session
from botocore import xform_name
from botocore.exceptions import ClientError, ConnectionClosedError
from botocore.handlers import base64_encode_user_data, decode_console_output
from botocore.parsers import ResponseParserFactory
from botocore.serialize import create_serializer

from fleetform.clouds.aws.client.session import SERVICES, Session
from fleetform.sandbox import Request

REGION = "us-east-1"


def connect(sandbox, replace, send):
    replace(Session, "client", lambda _, service: Client(service, send))
    replace(sandbox.app, "handle", _Remembering(sandbox))


class _Remembering:
    """moto words replies slowly, so a read of an unchanged account gets the earlier reply."""

    def __init__(self, sandbox):
        self._sandbox, self._handle = sandbox, sandbox.app.handle
        self._replies, self._stock, self._state, self._writes = {}, {}, None, 0

    def __call__(self, request):
        if re.search(rb"KeyPair|=key-|=GetCallerIdentity|QuotaCode", request.body):
            return self._handle(request)  # Such as the lease's, which change nothing else.
        settings, owner = self._sandbox.settings, self._sandbox.app._account
        if re.match(rb"Action=Describe(Images|InstanceType)", request.body):  # Stock alone.
            key = request.body, len(owner.stocked)
            return self._stock.get(key) or self._stock.setdefault(key, self._handle(request))
        is_timed = settings.listing_lag or settings.health_time
        if is_timed or not request.body.startswith(b"Action=Describe"):
            self._writes += 1
            return self._handle(request)
        with owner.mounted():
            owner.advance(time.time())
        state = self._writes, owner._events[:1], len(owner.stocked), repr(settings)
        if state != self._state:
            self._state, self._replies = state, {}
        if request.body not in self._replies:
            self._replies[request.body] = self._handle(request)
        return self._replies[request.body]


@cache
def _protocol(service):
    model = botocore.session.Session().get_service_model(SERVICES[service])
    parsers = ResponseParserFactory()
    parsers.set_parser_defaults(timestamp_parser=str)
    names = {xform_name(name): name for name in model.operation_names}
    return model, names, create_serializer(model.protocol), parsers.create_parser(model.protocol)


@lru_cache(256)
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
        headers["authorization"] = f"Credential=sandbox/1/{REGION}/{model.signing_name}/"
        headers["user-agent"] = "fleetform"
        writes = not name.startswith(("describe", "get", "list"))
        if (reply := self._send(Request("POST", "/", headers, body), writes)) is None:
            raise ConnectionClosedError(endpoint_url=self.meta.endpoint_url)
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = tuple(reply.headers.items())
        parsed = pickle.loads(_parsed(parser, operation, reply.status, headers, content))
        if reply.status >= 300:
            raise ClientError(parsed, operation.name)
        if name == "get_console_output":
            decode_console_output(parsed)
        return parsed
