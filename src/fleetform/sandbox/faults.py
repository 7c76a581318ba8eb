"""Things that go wrong on purpose."""

import random
import re
import threading
from dataclasses import dataclass, field

from fleetform.sandbox.settings import Settings
from fleetform.sandbox.web import Request

KINDS = ("throttle", "error", "drop", "lost_reply", "hang")


@dataclass
class Fault:
    """Strikes `times` matching requests (None: all of them) after letting `skip` pass.

    - `throttle` answers 429 and asks for a wait of `seconds` (default 1).
    - `error` answers `status` (default 500) and does no work.
    - `drop` closes the connection and does no work.
    - `lost_reply` does the work, then closes the connection, or answers `status` if given.
    - `hang` waits `seconds` (default 30), then carries on. If the sandbox stops first, no work
      is done.

    `method`, `path` and `body` are regular expressions. `path` is tried with and without the query.
    """

    kind: str
    method: str | None = None
    path: str = ""
    times: int | None = 1
    skip: int = 0
    status: int | None = None
    seconds: float | None = None
    body: str = ""
    seen: int = field(default=0, init=False)
    fired: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"Unknown fault {self.kind!r}. Use one of: {', '.join(KINDS)}.")
        for pattern in self.method or "", self.path, self.body:
            re.compile(pattern)

    def matches(self, request: Request) -> bool:
        return bool(
            (self.method is None or re.fullmatch(self.method, request.method))
            and (re.search(self.path, request.path) or re.search(self.path, request.target))
            and (not self.body or re.search(self.body, request.body.decode(errors="replace")))
        )


class Faults:
    """Decides which fault, if any, a request meets."""

    def __init__(self, settings: Settings) -> None:
        for kind in settings.fault_kinds:
            Fault(kind)  # Refuses a misspelt kind now, not in the middle of a request.
        self._settings = settings
        self._random = random.Random(settings.seed)
        self._waiting: list[Fault] = []
        self._lock = threading.Lock()

    def add(self, fault: Fault) -> None:
        with self._lock:
            self._waiting.append(fault)

    def clear(self) -> None:
        with self._lock:
            self._waiting.clear()

    def pick(self, request: Request) -> Fault | None:
        with self._lock:
            self._waiting = [fault for fault in self._waiting if fault.fired != fault.times]
            for fault in self._waiting:
                if fault.matches(request):
                    fault.seen += 1
                    if fault.seen > fault.skip:
                        fault.fired += 1
                        return fault
            if self._settings.fault_kinds and self._random.random() < self._settings.fault_rate:
                return Fault(self._random.choice(self._settings.fault_kinds))
        return None
