"""An HTTP/1.1 server on loopback that starts and stops at once."""

import json
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from fleetform.sandbox.web import Request, Response

# None means: close the connection without a reply.
Responder = Callable[[Request], Response | None]


class Server:
    def __init__(self, port: int, respond: Responder) -> None:
        self.respond = respond
        self.bytes_sent = 0  # In the bodies of replies.
        self._listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._alarm, self._alarm_button = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name="sandbox", daemon=True)
        self._connections: dict[socket.socket, threading.Thread] = {}

    def start(self) -> None:
        self._acceptor.start()

    def stop(self) -> None:
        """Closes every connection, and returns when no request is being worked on."""
        if self._acceptor.is_alive():
            self._alarm_button.send(b"!")
            self._acceptor.join()
        for each in self._listener, self._alarm, self._alarm_button:
            each.close()
        connections = self._connections.copy()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in connections.values():
            thread.join()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while all(key.fileobj is not self._alarm for key, _ in selector.select()):
                with suppress(OSError):
                    connection, _ = self._listener.accept()
                    thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
                    self._connections[connection] = thread
                    thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError):  # Clients go away whenever they like.
                connection.setblocking(True)
                _Connection(connection, ("127.0.0.1", 0), self)  # type: ignore[arg-type]
        finally:
            del self._connections[connection]


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server_version = "fleetform-sandbox"
    disable_nagle_algorithm = True
    server: Any

    def _answer(self) -> None:
        try:
            body = self._read_body()
        except (ValueError, OverflowError, MemoryError):
            self.send_error(400, "The body does not match its stated length")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.respond(Request(self.command, self.path, headers, body))
        if response is None:
            self.close_connection = True
        else:
            self._send(response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self._read(size + 2)[:-2])
        while self.rfile.readline().strip():
            pass  # Trailers.
        return b"".join(chunks)

    def _read(self, size: int) -> bytes:
        if size < 0 or len(data := self.rfile.read(size)) < size:
            raise ValueError(size)
        return data

    def _send(self, response: Response) -> None:
        headers = {name.title(): value for name, value in response.headers.items()}
        if response.body is None or isinstance(response.body, bytes):
            body = response.body or b""
        else:
            body = json.dumps(response.body, separators=(",", ":")).encode()
            headers.setdefault("Content-Type", "application/json")
        self.server.bytes_sent += len(body)
        headers["Content-Length"] = str(len(body))
        headers.setdefault("Date", self.date_time_string())
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
