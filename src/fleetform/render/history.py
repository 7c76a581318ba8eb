"""The history, for people."""

from collections.abc import Iterator

from rich.text import Text

from fleetform.render.lines import Piece, line, paragraph, table
from fleetform.render.words import Doc, place

_COLUMNS = ("time", "who", "command", "outcome", "commit", "files")


def history_lines(history: Doc, width: int = 80) -> Iterator[Text]:
    yield from paragraph(f"Fleet {history['fleet']} on {place(history['target'])}", width, "bold")
    yield line()
    if entries := history["entries"]:
        heads: list[Piece] = [(name.upper(), "bold") for name in _COLUMNS]
        yield from table([heads, *([entry[name] or "" for name in _COLUMNS] for entry in entries)])
    elif history["damaged"]:
        yield from paragraph("The history cannot be read. The next apply begins a new one.", width)
    else:
        yield line("No run has been recorded.")
    for label, text, style in remarks(history):
        yield from paragraph(f"{label}: {text}", width, style, rest="  ")


def remarks(document: Doc) -> Iterator[tuple[str, str, str]]:
    """Yield the label, text and style of what a plan or a status says of the history."""
    if run := document.get("last_run"):
        commit = f", commit {run['commit']}" if run["commit"] else ""
        text = f"{run['command']} by {run['who']} at {run['time']}{commit}, {run['outcome']}"
        yield "Last run", text, "dim"
    if stale := document.get("stale"):
        yield "Stale file", stale, "bold red"
    for name, until in document.get("paused", {}).items():
        yield f"Heal of {name}", f"paused until {until}", "yellow"
