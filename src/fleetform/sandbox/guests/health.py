"""The balancers' health checks, made from the balancer's address as an amphora would."""

import socket
import threading
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException

from fleetform.sandbox import Doc, Store


@dataclass
class _Watch:
    """Checks one member over and over. The first result counts at once; later ones need a run."""

    monitor: Doc
    source: str
    address: str
    port: int
    healthy: bool = field(default=False, compare=False)
    ended: threading.Event = field(default_factory=threading.Event, compare=False)

    def run(self) -> None:
        self.healthy, against = self._passes(), 0
        while not self.ended.wait(max(1, self.monitor["delay"])):
            against = against + 1 if self._passes() != self.healthy else 0
            if against >= self.monitor["max_retries_down" if self.healthy else "max_retries"]:
                self.healthy, against = not self.healthy, 0

    def _passes(self) -> bool:
        monitor, source = self.monitor, (self.source, 0)
        timeout = max(1, monitor["timeout"])
        try:
            if monitor["type"] != "HTTP":
                socket.create_connection((self.address, self.port), timeout, source).close()
                return True
            with closing(HTTPConnection(self.address, self.port, timeout, source)) as connection:
                connection.request(monitor["http_method"], monitor["url_path"])
                return _is_expected(connection.getresponse().status, monitor["expected_codes"])
        except (OSError, HTTPException, ValueError):
            return False


def _is_expected(status: int, codes: str) -> bool:
    """`codes` is like "200", "200,202" or "200-204"."""
    ranges = [part.split("-") for part in codes.split(",")]
    return any(int(ends[0]) <= status <= int(ends[-1]) for ends in ranges)


class HealthChecks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: dict[str, _Watch] = {}

    def is_healthy(self, member: Doc) -> bool:
        watch = self._watches.get(member["id"])
        return watch.healthy if watch else self._watch_for(member) is None

    def update(self) -> None:
        wanted = {member["id"]: self._watch_for(member) for member in self._store.scan("member")}
        for id, watch in list(self._watches.items()):
            if wanted.get(id) != watch:
                self._watches.pop(id).ended.set()
        for id, new in wanted.items():
            if new and id not in self._watches:
                self._watches[id] = new
                threading.Thread(target=new.run, name="health check", daemon=True).start()

    def close(self) -> None:
        for watch in self._watches.values():
            watch.ended.set()

    def _watch_for(self, member: Doc) -> _Watch | None:
        monitor = next(self._store.scan("healthmonitor", key=f"_pool={member['_pool']}"), None)
        balancer = self._store.get("loadbalancer", member["_balancer"])
        if not (balancer and monitor and monitor["admin_state_up"] and member["admin_state_up"]):
            return None
        if monitor["type"] in ("PING", "UDP-CONNECT", "SCTP"):
            return None
        return _Watch(
            monitor,
            balancer["vip_address"],
            member["monitor_address"] or member["address"],
            member["monitor_port"] or member["protocol_port"],
        )
