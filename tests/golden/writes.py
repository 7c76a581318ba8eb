"""Record the write requests that a sandbox accepts, in a form that timing cannot change.

Order is dropped, a batch counts as one request for each of its items, and refused requests and
the records of the lease, rolls and history are left out.
"""

import base64
import json
import re
from urllib.parse import parse_qsl, urlencode

from tests.golden.lines import flow

READS = re.compile(r"/tokens?$|/listNetworkEndpoints$|/wait$|^(Describe|Get|List)")
RECORD = re.compile(r"role=(lease|roll|history)\b|KeyName=fleetform-")
RECORD_ID = re.compile(r"""(?:'id': '(?=\w{8}-)|'targetId': '|<keyPairId>)([\w-]+)""")
# Lists whose order means nothing to the cloud, and may follow that of random ids.
UNORDERED = {"security_groups", "SecurityGroupId", "security_group_rules", "IpPermissions", "Tag"}
# Lists that hold whatever was ready at the same moment.
BATCHES = {"ports", "Targets", "networkEndpoints", "InstanceId"}
# Random for each request. Their presence is kept.
TOKENS = {"ClientToken", "requestId", "fingerprint", "labelFingerprint"}


class Writes:
    def __init__(self, sandbox):
        self._seen, self._records = [], set()
        handle = sandbox.app.handle

        def recording(request):
            response = handle(request)
            if request.method != "GET" and response.status < 400:
                self._note(request, response)
            return response

        sandbox.app.handle = recording

    def _note(self, request, response):
        text = request.body.decode()
        if text.startswith("Action="):
            body = _nested(parse_qsl(text, keep_blank_values=True))
            call = body.pop("Action")
            del body["Version"]
        elif "x-amz-target" in request.headers or READS.search(request.path):
            return
        else:
            query = {key: "*" if key in TOKENS else request.arg(key) for key in request.query}
            query.pop("prettyPrint", None)
            path = re.sub("^/compute/v1/projects/sandbox", "", request.path)
            call = f"{request.method} {path}?{urlencode(query, safe='*')}".rstrip("?")
            body = json.loads(text) if text else None
        if "os-getConsoleOutput" in text:
            return
        if RECORD.search(text):
            self._records.update(RECORD_ID.findall(str(response.body)))
        elif not (READS.search(call) or any(id_ in call + text for id_ in self._records)):
            self._seen += [(call, _readable(each)) for each in _unbatched(body)]

    def take(self, names):
        """Return the writes since the last call, as sorted lines."""
        seen, self._seen = self._seen, []
        return sorted(f"{call} {flow(_ordered(body))}" for call, body in names.in_data(seen))


def _nested(pairs):
    """Turn AWS's `Tag.1.Key=...` form into maps and lists."""
    tree = {}
    for key, value in pairs:
        *parents, last = key.replace(".member.", ".").split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value

    def with_lists(branch):
        if not isinstance(branch, dict):
            return branch
        if all(key.isdigit() for key in branch):
            return [with_lists(branch[key]) for key in sorted(branch, key=int)]
        return {key: with_lists(value) for key, value in branch.items()}

    return with_lists(tree)


def _unbatched(body):
    for key in BATCHES.intersection(body or ()):
        if key == "ports":  # Neutron has a different key for a single one.
            return [{"port": item} for item in body[key]]
        if isinstance(body[key], list):
            return [body | {key: [item]} for item in body[key]]
    return [body]


def _readable(data, key=None):
    """Decode user data, which holds peers' addresses, and write lists of tags as maps."""
    if key in TOKENS:
        return "*"
    if key in ("user_data", "UserData"):
        return {"base64": base64.b64decode(data).decode()}
    if isinstance(data, dict):
        return {key: _readable(value, key) for key, value in data.items()}
    if isinstance(data, list):
        if data and all(isinstance(each, dict) and set(each) == {"Key", "Value"} for each in data):
            return {each["Key"]: each["Value"] for each in data}
        return [_readable(each) for each in data]
    return data


def _ordered(data, key=None):
    if isinstance(data, dict):
        return {key: _ordered(value, key) for key, value in data.items()}
    if isinstance(data, list):
        items = [_ordered(each) for each in data]
        return sorted(items, key=flow) if key in UNORDERED else items
    return data
