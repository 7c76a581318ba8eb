"""Knowing which values are secret, and keeping them out of text."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from fleetform.model.problems import Problem
from fleetform.model.values import parts_as_text

HIDDEN = "(hidden)"
UNSET = "(a secret that is not set)"
DISTINCTIVE = 8
"""Text of this length is not met by chance, so it is hidden wherever it stands."""


class Secrets(Set[str]):
    """What a fleet must never print. It grows as templates are rendered and the cloud is read."""

    def __init__(self) -> None:
        self.given: set[str] = set()
        """Each `{env:}` value and `admin_pass`."""
        self.computed: dict[str, str] = {}
        """Each text that a template computed from a secret, and the first setting to hold it."""
        self.earlier: set[str] = set()
        """Secrets that the cloud still has, and the file no longer gives."""
        self.unset: list[Problem] = []
        """The variables for which UNSET stands in. With any, the fleet can only be looked at."""
        self._in_user_data: set[str] = set()
        self._holders: set[str] = set()  # Rendered texts of which only a part is secret.
        self._redactor = 0, redactor(())

    @property
    def _sorts(self) -> tuple[Collection[str], ...]:
        return self.given, self.computed, self.earlier, self._in_user_data

    def __contains__(self, text: object) -> bool:
        return any(text in sort for sort in self._sorts)

    def __iter__(self) -> Iterator[str]:
        return iter(set().union(*self._sorts))

    def __len__(self) -> int:
        return len(set().union(*self._sorts))

    def __bool__(self) -> bool:
        return any(self._sorts)

    def redact(self, text: str) -> str:
        if (count := sum(map(len, self._sorts))) != self._redactor[0]:
            self._redactor = count, redactor(iter(self))
        return self._redactor[1](text)

    def shows_in(self, text: str) -> bool:
        return bool(self) and self.redact(text) != text

    def are_in(self, value: object) -> bool:
        """Whether a resource's field, or any single value in it, holds a secret."""
        return any(map(self.shows_in, parts_as_text(value)))

    def went_into(self, value: Any) -> bool:
        """Whether a value that templates see, or any part of it, came from a secret."""
        if isinstance(value, Mapping | list):
            return any(map(self.went_into, value.values() if isinstance(value, Mapping) else value))
        return any(value in sort for sort in (self.given, self.computed, self._holders))

    def add_setting(self, pieces: Sequence[str], setting: str) -> None:
        """Take note of a rendered setting, whose pieces are public and secret by turns.

        Where the secret pieces are too short to be found again, all of the text is secret.
        """
        text, secret = "".join(pieces), [piece for piece in pieces[1::2] if piece.strip()]
        if not secret:
            return
        self._holders.add(text)
        distinct = all(len(piece) >= DISTINCTIVE or piece in self.given for piece in secret)
        for each in secret if distinct and redactor(secret)(text) == masked(pieces) else [text]:
            if each not in self.given:
                self.computed.setdefault(each, setting)

    def add_user_data(self, pieces: Sequence[str]) -> None:
        """User data is never printed, but a guest's log or a gate may repeat a piece of it."""
        self._in_user_data.update(p for p in pieces[1::2] if len(p.strip()) >= DISTINCTIVE)


def masked(pieces: Sequence[str]) -> str:
    """Join pieces that are public and secret by turns. A hidden piece keeps its last line break."""
    return "".join(
        HIDDEN + "\n" * piece.endswith("\n") if index % 2 and piece.strip() else piece
        for index, piece in enumerate(pieces)
    )


def redactor(secrets: Iterable[str], shortest: int = 4) -> Callable[[str], str]:
    """Return a function that hides the secrets, also where JSON or Python has escaped them.

    A long value is hidden anywhere, a short one as a whole word, and one below `shortest` only as
    the whole text: hiding each "1" would wreck "app-1", and give the value away as well.
    """
    forms = {form for secret in secrets for form in _forms(secret.strip(), shortest) if form}
    patterns = [
        re.escape(form) if len(form) >= DISTINCTIVE else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
        if len(form) >= shortest
    ]
    pattern = re.compile("|".join(patterns) or r"(?!)")
    return lambda text: HIDDEN if text.strip() in forms else pattern.sub(HIDDEN, text)


def _forms(secret: str, shortest: int) -> Iterator[str]:
    """Each line counts by itself, since output gets cut, indented and joined line by line."""
    lines = (line for line in map(str.strip, secret.splitlines()) if len(line) >= shortest)
    for text in {secret, *lines}:
        yield from (text, json.dumps(text)[1:-1], repr(text)[1:-1])
