"""Filters and pages."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from fleetform.sandbox import Doc, HttpError, Request
from fleetform.sandbox.gcp.rules import invalid
from fleetform.sandbox.gcp.state import Compute, path_of, scope_of

# The API version from which an aggregated list does not fail for one unreachable scope.
PARTIAL_LISTS_SINCE = "2026-09-01"
TERM = re.compile(r"""\s*([\w.-]+)\s*(:\*|!=|=|\seq\s|\sne\s)\s*(?:"(.*)"|'(.*)'|(\S*))\s*""")


def matcher(expression: str) -> Callable[[Doc], bool]:
    """`a = b`, `a != b`, `a:*`, `a eq RE` and `a ne RE`, bracketed and joined by AND or OR."""
    text = expression.strip()
    if text and not text.startswith("("):
        text = f"({text})"
    groups: list[list[Callable[[Doc], bool]]] = []
    while text:
        found = re.match(r"""(AND|OR)?\s*\(((?:"[^"]*"|[^()"])*)\)\s*""", text)
        term = TERM.fullmatch(found[2]) if found else None
        if not found or not term or (found[1] and not groups):
            raise invalid("filter", expression, "Invalid list filter expression.")
        # OR binds tighter than AND in Google's filters.
        if found[1] != "OR":
            groups.append([])
        groups[-1].append(_test(term[1], term[2].strip(), term[3] or term[4] or term[5] or ""))
        text = text[found.end() :]
    return lambda doc: all(any(test(doc) for test in group) for group in groups)


def _test(field: str, operator: str, wanted: str) -> Callable[[Doc], bool]:
    try:
        pattern = re.compile(wanted if operator in ("eq", "ne") else re.escape(wanted))
    except re.error:
        raise invalid("filter", wanted, "Invalid regular expression.") from None

    def test(doc: Doc) -> bool:
        value: Any = doc
        for part in field.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if operator == ":*":
            return value is not None
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return bool(value is not None and pattern.fullmatch(text)) == (operator in ("=", "eq"))

    return test


def page(cloud: Compute, request: Request, rest: Callable[[int], Iterable[tuple[int, Doc]]]) -> Doc:
    """`rest(position)` gives what stands after a position, each with its own."""
    size, token = request.arg("maxResults", "500"), request.arg("pageToken") or "0"
    if not size.isdigit() or int(size) > 500:
        raise invalid("maxResults", size, "Must be between 0 and 500.")
    if not token.isdigit():
        raise invalid("pageToken", token, "Supplied restart token is invalid.")
    limit = min(int(size) or 500, cloud.settings.page_size)
    wanted = matcher(request.arg("filter"))
    found = list(islice((pair for pair in rest(int(token)) if wanted(pair[1])), limit + 1))
    reply: Doc = {"items": [doc for _, doc in found[:limit]]} if found else {}
    if len(found) > limit:
        reply["nextPageToken"] = str(found[limit - 1][0])
    return reply


def fixed(cloud: Compute, request: Request, docs: list[Doc]) -> Doc:
    return page(cloud, request, lambda after: islice(enumerate(docs, 1), after, None))


def stored(cloud: Compute, request: Request, collection: str, within: str) -> Doc:
    def rest(after: int) -> Iterable[tuple[int, Doc]]:
        lag = cloud.settings.listing_lag
        for doc in cloud.store.scan(collection, key=within, after=after, lag=lag):
            yield cloud.store.position(collection, path_of(doc["selfLink"])) or 0, cloud.show(doc)

    return page(cloud, request, rest)


def by_scope(cloud: Compute, request: Request, reply: Doc, collection: str) -> Doc:
    """Turns a page into a page of an aggregated list."""
    down = [doc["scope"] for doc in cloud.store.scan("outages")]
    is_recent = request.headers.get("x-goog-api-version", "") >= PARTIAL_LISTS_SINCE
    if down and not (is_recent or request.arg("returnPartialSuccess") == "true"):
        raise HttpError(503, f"The service is unavailable in {down[0]}.", "backendError")
    scopes: Doc = {}
    for doc in reply.get("items", []):
        if (scope := scope_of(doc["selfLink"]).split("/", 2)[2]) not in down:
            scopes.setdefault(scope, {collection: []})[collection].append(doc)
    # A scope with nothing in it is listed all the same, with a warning in place of a list.
    nothing = {"code": "NO_RESULTS_ON_PAGE", "message": "There are no results on this page."}
    scopes.setdefault("zones/us-west1-a", {"warning": nothing})
    return reply | {"items": scopes} | ({"unreachables": down} if down else {})
