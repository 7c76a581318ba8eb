"""Splits a Terraform template into its text and its expressions."""

import re
from collections.abc import Iterator
from functools import lru_cache

from fleetform.model.problems import FleetError
from fleetform.terraform.convert.items import UnknownError
from fleetform.terraform.convert.literals import Reader

_OPENING = re.compile(r"\$\$\{|%%\{|[$%]\{")
_BRACE = re.compile(r"[{}]")


def split(template: str) -> Iterator[str | Reader]:
    """Yield texts, and for each `${...}` a reader whose attribute `value` is that expression."""
    position = 0
    while opening := _OPENING.search(template, position):
        yield template[position : opening.start()]
        position = opening.end()
        if opening[0] == "%{":
            raise UnknownError
        if opening[0] == "${":
            end = _closing(template, position)
            yield _parsed(template[position:end])
            position = end + 1
        else:
            yield opening[0][1:]
    yield template[position:]


def _closing(template: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(template, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise UnknownError


@lru_cache(maxsize=1024)
def _parsed(expression: str) -> Reader:
    try:
        return Reader(f"value = ({expression})", "")
    except FleetError:
        raise UnknownError from None
