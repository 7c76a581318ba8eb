"""A running sandbox: one cloud's app behind the server, with latency and faults between them."""

import importlib
import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, Self

from fleetform.sandbox.faults import Fault, Faults
from fleetform.sandbox.server import Server
from fleetform.sandbox.settings import Settings
from fleetform.sandbox.store import Store
from fleetform.sandbox.variants import apply_variant
from fleetform.sandbox.web import HttpError, Request, Response

log = logging.getLogger(__name__)


class App(Protocol):
    """What `fleetform.sandbox.<cloud>.App(store, settings, url)` offers.

    The constructor, `handle` and `stock` each run alone, inside one store transaction. Two more
    methods are optional: `render_error(request, error) -> Response` gives an `HttpError` the
    cloud's own shape, and `close()` is called at the end.
    """

    def handle(self, request: Request) -> Response: ...

    def stock(self, fleet: Any) -> None: ...

    def environment(self) -> dict[str, str]: ...


class RequestLog(deque[tuple[str, str]]):
    """The latest requests as (method, path without query). `total` counts the older ones too."""

    total = 0

    def clear(self) -> None:
        super().clear()
        self.total = 0


class Sandbox:
    """Serves `cloud` on 127.0.0.1 inside a `with` block. `data` is a folder to keep it in."""

    def __init__(
        self, cloud: str, data: Path | None = None, settings: Settings | None = None, port: int = 0
    ) -> None:
        module = importlib.import_module(f"fleetform.sandbox.{cloud}")
        self.cloud = cloud
        self.requests = RequestLog(maxlen=100_000)
        self.before_request: Callable[[], None] = lambda: None
        self._settings = settings or Settings()
        apply_variant(cloud, self._settings)
        self._faults = Faults(self._settings)
        self._log_lock = threading.Lock()
        self._stopping = threading.Event()
        with ExitStack() as undo:
            self.store = Store(data)
            undo.callback(self.store.close)
            self._server = Server(port, self._respond)
            undo.callback(self._server.stop)
            self.url = self._server.url
            with self.store.transaction():
                self.app: App = module.App(self.store, self._settings, self.url)
            undo.pop_all()

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._server.stop()
        if close := getattr(self.app, "close", None):
            close()
        self.store.close()

    @property
    def settings(self) -> Settings:
        """Change its fields at any time."""
        return self._settings

    @property
    def bytes_sent(self) -> int:
        return self._server.bytes_sent

    def stock(self, fleet: Any) -> None:
        """Adds the flavors, images, networks and so on that a fleet names. Safe to repeat."""
        with self.store.transaction():
            self.app.stock(fleet)

    def environment(self) -> dict[str, str]:
        """Variables that point the cloud's usual clients at this sandbox."""
        return self.app.environment()

    def inject(self, fault: Fault) -> Fault:
        """Returns the fault, whose `fired` counts the requests that it struck."""
        self._faults.add(fault)
        return fault

    def clear_faults(self) -> None:
        self._faults.clear()

    def _respond(self, request: Request) -> Response | None:
        with self._log_lock:
            self.requests.append((request.method, request.path))
            self.requests.total += 1
        self.before_request()
        fault = self._faults.pick(request)
        delay = self._settings.latency
        if fault and fault.kind == "hang":
            delay += 30 if fault.seconds is None else fault.seconds
        if self._stopping.wait(delay):
            return None
        if fault is None or fault.kind == "hang":
            return self._work(request)
        if fault.kind == "throttle":
            wait = {"Retry-After": str(1 if fault.seconds is None else math.ceil(fault.seconds))}
            return self._refuse(request, HttpError(429, "Too many requests.", headers=wait))
        if fault.kind == "lost_reply":
            self._work(request)
        if fault.kind == "error" or (fault.kind == "lost_reply" and fault.status):
            return self._refuse(request, HttpError(fault.status or 500, "Injected fault."))
        return None

    def _work(self, request: Request) -> Response:
        try:
            with self.store.transaction():
                return self.app.handle(request)
        except HttpError as error:
            return self._refuse(request, error)
        except Exception as error:
            log.exception("The sandbox failed on %s %s", request.method, request.path)
            return self._refuse(request, HttpError(500, f"The sandbox failed: {error!r}"))

    def _refuse(self, request: Request, error: HttpError) -> Response:
        response = Response(
            error.status, {"error": {"code": error.status, "message": error.message}}
        )
        if render := getattr(self.app, "render_error", None):
            response = render(request, error)
        response.headers.update(error.headers)
        return response
