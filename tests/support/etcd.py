"""The etcd example on real guests, and a client that writes to it without a pause."""

import base64
import itertools
import json
import threading
import time
import uuid
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tests.support.guests import Rehearsal, eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "etcd.yaml"


def request(address, path, timeout=10, **fields):
    body = json.dumps(fields).encode() if fields else None
    with urlopen(f"http://{address}:2379{path}", body, timeout) as reply:
        return json.load(reply)


def encode(text):
    return base64.b64encode(text.encode()).decode()


class Cluster(Rehearsal):
    """`group` is the overlay's part for the members."""

    def __init__(self, folder):
        super().__init__(folder, EXAMPLE)
        self.group = {
            "key_pair": self.key_pair,
            "rollout": {"timeout": "30m"},
        }  # For a busy machine.
        self.overlay = {"groups": {"etcd": self.group}}

    def addresses(self):
        return [node["private_ips"][0] for node in self.outputs()["nodes"].values()]

    def members(self):
        """Return what etcd says of each member, by its name."""
        with urlopen(f"http://{self.addresses()[0]}:2379/v3/cluster/member/list", b"{}") as reply:
            return {member.get("name"): member for member in json.load(reply)["members"]}

    def leader(self):
        with urlopen(f"http://{self.addresses()[0]}:2379/v3/maintenance/status", b"{}") as reply:
            leader = json.load(reply).get("leader")
        return next((name for name, each in self.members().items() if each["ID"] == leader), None)

    def make_leader(self, node):
        if (leader := eventually(self.leader)) != node:
            address = self.outputs()["nodes"][leader]["private_ips"][0]
            target = self.members()[node]["ID"]
            request(address, "/v3/maintenance/transfer-leadership", targetID=target)
        eventually(lambda: self.leader() == node)

    def wait_until_healthy(self):
        outputs = self.outputs()
        members = [node["private_ips"][0] for node in outputs["nodes"].values()]
        for address in *members, outputs["load_balancers"]["front"]["address"]:
            eventually(lambda to=address: request(to, "/health")["health"] == "true")

    def wait_until_serving(self):
        """Wait until the balancer has noticed a member that is out."""
        address = self.outputs()["load_balancers"]["front"]["address"]
        eventually(lambda: all(request(address, "/health")["health"] == "true" for _ in range(6)))

    def writer(self):
        return Writer(self.outputs()["load_balancers"]["front"]["address"])

    def lost(self, writer):
        """Return the acknowledged writes that any member lacks, as (address, key)."""
        span = {"key": encode(f"{writer.prefix}/"), "range_end": encode(f"{writer.prefix}0")}
        missing = []
        for address in self.addresses():
            reply = eventually(lambda to=address: request(to, "/v3/kv/range", 60, **span))
            held = {pair["key"]: pair["value"] for pair in reply.get("kvs", ())}
            missing += [
                (address, k) for k in writer.acknowledged if held.get(encode(k)) != encode(k)
            ]
        return missing


class Writer:
    """Inside a `with` block, writes new keys through the balancer, each on a new connection.

    It begins a write twice a second, whether or not the last has been answered.
    """

    def __init__(self, address):
        self.address, self.prefix = address, uuid.uuid4().hex[:8]
        self.acknowledged = {}
        """When each key was acknowledged."""
        self.unanswered = []
        self._began, self._ended = time.monotonic(), None
        self._thread = threading.Thread(target=self._keep_writing)

    def __enter__(self):
        self._began = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended = time.monotonic()
        self._thread.join()

    def _keep_writing(self):
        writes = []
        while not self._ended:
            writes.append(threading.Thread(target=self._write, args=[len(writes)]))
            writes[-1].start()
            time.sleep(0.5)
        for write in writes:
            write.join()

    def _write(self, number):
        key = f"{self.prefix}/{number}"
        try:
            request(self.address, "/v3/kv/put", 5, key=encode(key), value=encode(key))
            self.acknowledged[key] = time.monotonic()
        except (OSError, HTTPException):
            self.unanswered.append(key)

    @property
    def longest_gap(self):
        """The longest time with no write acknowledged, up to now."""
        ends = [self._began, self._ended or time.monotonic()]
        times = sorted([*ends, *self.acknowledged.copy().values()])
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def __str__(self):
        return (
            f"{len(self.acknowledged)} writes acknowledged and {len(self.unanswered)} not, "
            f"in {self._ended - self._began:.0f} s; the longest gap was {self.longest_gap:.1f} s"
        )
