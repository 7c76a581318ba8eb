"""Requests, responses and routing."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote


class HttpError(Exception):
    """A refusal. `kind` is the cloud's own name for it, if it has one."""

    def __init__(
        self, status: int, message: str, kind: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.kind = kind
        self.headers = dict(headers or {})


@dataclass
class Request:
    method: str
    target: str  # The path with its query, as sent.
    headers: dict[str, str] = field(default_factory=dict)  # Names are in lower case.
    body: bytes = b""

    @cached_property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @cached_property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(self.target.partition("?")[2], keep_blank_values=True)

    def arg(self, name: str, default: str = "") -> str:
        """The last value of a query parameter."""
        return self.query.get(name, [default])[-1]

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            raise HttpError(400, "The request body is not valid JSON.") from None


@dataclass
class Response:
    status: int = 200
    body: Any = None  # Bytes are sent as they are, None is empty, and anything else is JSON.
    headers: dict[str, str] = field(default_factory=dict)


Handler = TypeVar("Handler", bound=Callable[..., Any])


class Router:
    """Finds the handler for a method and path. The first route that fits wins."""

    def __init__(self) -> None:
        self._routes: list[tuple[str, re.Pattern[str], Callable[..., Any]]] = []

    def route(self, method: str, pattern: str) -> Callable[[Handler], Handler]:
        """A decorator. In `/servers/{id}`, `{id}` stands for one segment of the path."""
        regex = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(pattern.rstrip("/")))

        def register(handler: Handler) -> Handler:
            self._routes.append((method, re.compile(regex + "/?"), handler))
            return handler

        return register

    def match(self, method: str, path: str) -> tuple[Callable[..., Any], dict[str, str]]:
        """The handler and the path's named segments."""
        for accepted, regex, handler in self._routes:
            if accepted == method and (found := regex.fullmatch(path)):
                return handler, {name: unquote(text) for name, text in found.groupdict().items()}
        if any(regex.fullmatch(path) for _, regex, _ in self._routes):
            raise HttpError(405, f"The sandbox does not offer {method} on {path}.")
        raise HttpError(404, f"The sandbox does not offer {path}.")
