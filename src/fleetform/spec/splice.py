"""Small changes to YAML or JSON text that leave the rest of it, comments included, as it was."""

import json
import re
from typing import Any

from fleetform.model.problems import FleetError, Problem
from fleetform.spec.parse import parse
from fleetform.spec.report import Report
from fleetform.spec.tree import Item

Keys = tuple[str, ...]


class Document:
    def __init__(self, text: str, file: str) -> None:
        self.text, self._file = text, file
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._is_json = text.lstrip().startswith("{")
        self._root: Item | None = None

    def get(self, path: Keys) -> Item | None:
        if self._root is None:
            self._root = parse(self.text, self._file, Report())
        item: Item | None = self._root
        for key in path:
            item = item.map.get(key) if item else None
        return item

    def put(self, path: Keys, value: Any, after: str = "") -> None:
        """Set a value. A new key goes next to the key `after`, if that is there."""
        holder, key = self.get(path[:-1]), path[-1]
        if holder is None or holder.value is None:
            self.put(path[:-1], {key: value})
            return
        self._check_own(path[:-1])
        if not _has_own(holder, key):
            self._insert(holder, f"{self._spell(key)}: {self._spell(value)}", after)
            return
        old, new = holder.map[key], self._spell(value)
        if old.text is not None and not old.alias and old.style in ("", "'", '"'):
            anchor = re.match(r"(?:[&!]\S*\s+)*", self.text[old.start : old.end])
            quote = old.style if isinstance(value, int) else ""
            self._cut(old.start + (anchor.end() if anchor else 0), old.end, quote + new + quote)
        elif old.style == "flow" or old.alias:
            self._cut(old.start, old.end, new)
        else:
            colon = self._after_colon(holder.keys[key])
            self._cut(colon, max(colon, self._end(old)), f" {new}")

    def append(self, path: Keys, value: Any) -> bool:
        """Add to a list, if this file spells the list out."""
        listed = self._own_list(path)
        if listed is None or not listed.items:
            return False
        last, new = listed.items[-1], self._spell(value)
        if listed.style == "flow":
            self._cut(last.end, last.end, self._separator(last) + new)
        else:
            line = self.text[self._line_start(last.start) : last.start]
            self._add_line(last, line + new)
        return True

    def discard(self, path: Keys, value: str) -> bool:
        """Take a text out of a list, if this file spells the list out."""
        listed = self._own_list(path)
        entries = listed.items if listed else []
        index = next((i for i, e in enumerate(entries) if (e.text or "").strip() == value), None)
        if listed is None or index is None:
            return False
        self._drop(path, listed, [(entry.start, entry.end) for entry in entries], index)
        return True

    def delete(self, path: Keys) -> None:
        holder = self.get(path[:-1])
        assert holder is not None
        self._check_own(path[:-1])
        if not _has_own(holder, path[-1]):
            self.put(path, None)
            return
        own = [key for key in holder.keys if _has_own(holder, key)]
        spans = [(holder.keys[key].start, self._entry_end(holder, key)) for key in own]
        self._drop(path[:-1], holder, spans, own.index(path[-1]))

    def _drop(self, path: Keys, holder: Item, spans: list[tuple[int, int]], index: int) -> None:
        start, end = spans[index]
        if holder.style != "flow":
            parent = self.get(path[:-1])
            self._cut_lines(start, end)
            if len(spans) == 1 and parent and "<<" not in holder.keys:
                # An empty key is null, which would clear the earlier files' value.
                colon = self._after_colon(parent.keys[path[-1]])
                self._cut(colon, colon, " {}" if holder.map else " []")
            return
        comma = re.compile(r"\s*,[ \t]*")
        if following := comma.match(self.text, end):
            end = following.end()
        preceding = None if following or not index else comma.match(self.text, spans[index - 1][1])
        before = self.text[self._line_start(start) : start]
        if not before.strip() and self.text[end : self._line_end(end)].strip()[:1] in ("", "#"):
            self._cut_lines(start, end)
            if preceding:
                at = self.text.index(",", preceding.start())
                self._cut(at, at + 1, "")
        else:
            self._cut(preceding.start() if preceding and before.strip() else start, end, "")
            if preceding and not before.strip():
                self._cut(preceding.start(), preceding.end(), "")

    def _insert(self, holder: Item, entry: str, after: str) -> None:
        own = [key for name, key in holder.keys.items() if _has_own(holder, name) or name == "<<"]
        if holder.style != "flow":
            indent = " " * (own[0].at.column - 1)
            self._add_line(holder.map[after] if _has_own(holder, after) else holder, indent + entry)
        elif _has_own(holder, after):
            end = self._entry_end(holder, after)
            self._cut(end, end, self._separator(holder.keys[after]) + entry)
        elif own:
            self._cut(own[0].start, own[0].start, entry + self._separator(own[0]))
        else:
            self._cut(holder.end - 1, holder.end - 1, entry)

    def _own_list(self, path: Keys) -> Item | None:
        holder, listed = self.get(path[:-1]), self.get(path)
        if not holder or not listed or not _has_own(holder, path[-1]) or listed.alias:
            return None
        self._check_own(path[:-1])
        return listed if isinstance(listed.value, list) else None

    def _check_own(self, path: Keys) -> None:
        for depth, key in enumerate(path):
            holder = self.get(path[:depth])
            if holder and (holder.map[key].alias or not _has_own(holder, key)):
                cause = "It comes from an anchor, which other parts of the file may share."
                at = holder.keys[key].at
                raise FleetError(Problem(f"Cannot edit {key}", cause, "Edit it by hand.", at))

    def _spell(self, value: Any) -> str:
        if isinstance(value, dict):
            pairs = (f"{self._spell(key)}: {self._spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._spell, value))}]"
        plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:null)$)\w[\w.-]*", value)
        return str(value) if plain and not self._is_json else json.dumps(value)

    def _separator(self, sibling: Item) -> str:
        """A comma, and a new line if the sibling has a line to itself."""
        before = self.text[self._line_start(sibling.start) : sibling.start]
        return ", " if before.strip() else f",{self._newline}{before}"

    def _add_line(self, below: Item, line: str) -> None:
        end = self._line_end(self._end(below))
        self._cut(end, end, self._newline + line)

    def _cut_lines(self, start: int, end: int) -> None:
        start, end = self._line_start(start), self._line_end(end)
        if end == len(self.text):  # The file had no final line break, and keeps none.
            self._cut(len(self.text[:start].removesuffix(self._newline)), end, "")
        else:
            self._cut(start, self.text.index("\n", end) + 1, "")

    def _cut(self, start: int, end: int, new: str) -> None:
        self.text, self._root = self.text[:start] + new + self.text[end:], None

    def _entry_end(self, holder: Item, key: str) -> int:
        return max(self._after_colon(holder.keys[key]), self._end(holder.map[key]))

    def _end(self, item: Item) -> int:
        """Where the entry's last character is. An empty value has no position."""
        return len(self.text[: item.end].rstrip()) if item.end > item.start else 0

    def _after_colon(self, key: Item) -> int:
        colon = re.compile(r"\s*:").match(self.text, key.end)
        return colon.end() if colon else key.end

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        found = re.compile(r"\r?\n").search(self.text, index)
        return found.start() if found else len(self.text)


def _has_own(holder: Item, key: str) -> bool:
    return key in holder.map and not holder.keys[key].alias
