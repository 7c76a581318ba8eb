"""A run's progress, and how it ended."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fleetform.model.address import Address, is_surge
from fleetform.model.events import Event, Outcome
from fleetform.render.lines import line, paragraph
from fleetform.render.words import counted, duration, spans

# A verb -> what is said while it lasts, and after. Other stages of a roll are bookkeeping.
_WORDS = {
    "create": ("creating", "created"),
    "update": ("updating", "updated"),
    "delete": ("deleting", "deleted"),
    "restart": ("restarting", "restarted"),
    "swap": ("switching to the new one", "switched"),
    "run": ("running the command", "ran the command"),
    "stop": ("stopping", "stopped"),
    "leave": ("leaving its pool", "left its pool"),
    "return": ("returning to its pool", "returned to its pool"),
    "capture": ("taking a snapshot", "took a snapshot"),
    "after": ("running `after`", "ran `after`"),
    "handover": ("handing over", "handed over"),
    "join": ("running `join`", "ran `join`"),
    "depart": ("running `leave`", "ran `leave`"),
    "soak": ("soaking", "soaked"),
    "pause": ("pausing before its batch", "paused"),
    "before": ("running `before`", "going down"),
    "ready": ("waiting until ready", "back in service"),
}
_WRITES = ("create", "update", "delete", "swap", "restart")
_STAGES = {
    "stop": "the shutdown",
    "try": "the trial",
    "capture": "the snapshot",
    "leave": "the departure from the pool",
    "return": "the return to the pool",
    "reach": "the connection",
    "stage": "the trial of the new files",
    "run": "the command",
    "revert": "the return to the old files",
    "confirm": "the note on the new files",
    "prepare": "rendering the user data",
    "healthy": "the check on the rest of the group",
    "rejoin": "the balancer's health check",
    "after": "the `after` hook",
    **{hook: f"the `{hook}` hook" for hook in ("start", "handover", "join", "freeze", "thaw")},
    "depart": "the `leave` hook",
    "end": "the `finish` hook",
    "soak": "the soak",
    "recheck": "the `healthy` check",
}
_ROWS = 8


def event_line(event: Event) -> Text | None:
    """Return the line that a step leaves in a verbose log, if any."""
    subject = _subject(event)
    if event.phase == "failed":
        return line(f"{subject}: ", (f"{_step(event.verb)} failed", "bold red"))
    if event.verb not in _WORDS or event.phase not in ("started", "done"):
        return None
    during, after = _WORDS[event.verb]
    if event.phase == "started":
        return line(f"{subject}: {during}") if event.verb != "before" else None
    if event.message:
        return line(f"{subject}: ", (event.message, "yellow"))
    return line(f"{subject}: ", (after, "green"), (f" ({duration(event.seconds)})", "dim"))


class Board:
    """The live part of the screen: the oldest steps under way, and a bar."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._queued: set[tuple[Address, str]] = set()
        self._running: dict[tuple[Address, str], tuple[Event, float]] = {}
        self._lock = threading.Lock()  # Rich draws from a thread of its own.

    def note(self, event: Event) -> None:
        with self._lock:
            if event.phase == "queued":
                self._queued.add((event.address, event.verb))
            if event.phase == "failed" or (event.address, event.verb) in self._queued:
                self._counts[event.phase] += 1
            if event.phase == "started" and event.verb in _WORDS:
                self._running[event.address, event.verb] = event, time.monotonic()
            else:
                self._running.pop((event.address, event.verb), None)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with self._lock:
            running, counts, now = [*self._running.values()], self._counts.copy(), time.monotonic()
        rows = [
            line(f"{_subject(event)}: {_WORDS[event.verb][0]}", (f" {now - since:.0f} s", "dim"))
            for event, since in running[:_ROWS]
        ]
        if running[_ROWS:]:
            rows.append(line((f"and {len(running) - _ROWS} more", "dim")))
        for row in rows:
            row.truncate(options.max_width, overflow="ellipsis")
            yield row
        if not (total := counts["queued"]):
            yield line(("Taking the lease and planning again", "dim"))
            return
        ended = min(total, counts["done"] + counts["failed"] + counts["skipped"])
        failed = f", {counts['failed']} failed" if counts["failed"] else ""
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(total, ended, width=30, complete_style="green"),
            line(f"{ended}/{total} steps", (failed, "red"), f", {duration(now - self._began)}"),
        )
        yield bar


def done_line(outcome: Outcome, seconds: float) -> Text:
    counts = Counter(event.verb for event in outcome.done)
    made, gone = ({e.address for e in outcome.done if e.verb == v} for v in ("create", "delete"))
    replaced = {event.address for event in outcome.done if event.verb == "swap"}
    replaced |= {address for address in made & gone if not is_surge(address.node)}
    totals = {
        "created": len(made - replaced),
        "updated": len({event.address for event in outcome.done if event.verb == "update"}),
        "ran the command": counts["run"],
        "restarted": counts["restart"],
        "replaced": len(replaced),
        "deleted": counts["delete"] - len(gone & replaced),
    }
    parts = [f"{number} {word}" for word, number in totals.items() if number]
    # A write that failed may have done a part of its work.
    parts = parts or [
        "no change finished" if _work(outcome.failed) or outcome.interrupted else "nothing changed"
    ]
    for word, events in ("failed", outcome.failed), ("skipped", _work(outcome.skipped)):
        parts += [f"{len(events)} {word}"] if events else []
    word = "Done" if outcome.ok else "Interrupted" if outcome.interrupted else "Not finished"
    style = "bold green" if outcome.ok else "bold red"
    return line((f"{word}: ", style), f"{', '.join(parts)} ({duration(seconds)}).")


def trouble_lines(outcome: Outcome, width: int) -> Iterator[Text]:
    """Yield what failed and why, and what was skipped because of it."""
    failures: dict[tuple[str, str, str], list[Event]] = defaultdict(list)
    for event in outcome.failed:
        failures[event.verb, event.address.role, event.message].append(event)
    for (verb, _, message), events in failures.items():
        what = f"{_step(verb)}{'' if verb in _WRITES else ' of'} {_subjects(events)}"
        yield from paragraph(f"Failed: {what}", width, "bold red", rest="  ")
        yield from paragraph(message, width, first="  ", rest="  ")
    skips: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in _work(outcome.skipped):
        skips[event.verb, event.address.role].append(event)
    for (verb, _), events in skips.items():
        causes = list(dict.fromkeys(event.message for event in events))
        why = causes[0] + (f", and {counted(len(causes) - 1, 'other')}" if causes[1:] else "")
        yield from paragraph(f"Skipped: {verb} {_subjects(events)} ({why})", width, rest="  ")


def what_next(outcome: Outcome, command: str, replacing: bool) -> Iterator[str]:
    """Say what an unfinished run has left down, and what will mend it."""
    if command == "heal":
        yield "A later pass tries again. If a restart did not help, a rebuild comes next."
        return
    command += " with no target" * (command == "reboot")
    if outcome.down:
        yield f"Down now, or not yet back in service: {spans(outcome.down)}."
    verbs = {event.verb for event in outcome.failed}
    if any(event.final for event in outcome.failed):
        yield (
            f"What was done stays. Another {command} will fail in the same way until the cause "
            "above is fixed, in the file or in the cloud."
        )
    elif verbs & {"healthy", "before", "ready", "rejoin", "after", "recheck", "handover", "soak"}:
        yield (
            f"What was done stays. Fix the node or its check, and run {command} again to do the "
            "rest. In an emergency, --skip-gates goes on without gates."
        )
    else:
        yield f"What was done stays. Run {command} again to do the rest."
    if replacing:
        yield "The request to replace stays too, until `apply --cancel-replace` withdraws it."


def outcome_document(outcome: Outcome) -> dict[str, Any]:
    def steps(events: list[Event]) -> list[dict[str, Any]]:
        return [
            {
                "step": event.verb,
                "kind": event.address.kind,
                "node": event.address.node or None,
                "address": str(event.address),
                "message": event.message or None,
                "seconds": round(event.seconds, 3),
            }
            for event in events
        ]

    return {
        "ok": outcome.ok and not outcome.sick,
        "interrupted": outcome.interrupted,
        "down": outcome.down,
        "done": steps(outcome.done),
        "failed": steps(outcome.failed),
        "skipped": steps(outcome.skipped),
    }


def _work(events: list[Event]) -> list[Event]:
    return [event for event in events if event.verb in _WRITES]


def _step(verb: str) -> str:
    if verb in _WRITES:
        return verb
    return _STAGES.get(verb) or (f"the `{verb}` check" if verb in _WORDS else "recording the roll")


def _subject(event: Event) -> str:
    if event.verb in _WRITES:
        return str(event.address)
    return event.address.node or event.address.key


def _subjects(events: list[Event]) -> str:
    if len(events) == 1:
        return _subject(events[0])
    nodes = spans({event.address.node for event in events})
    return f"{events[0].address.role} of {nodes}" if events[0].verb in _WRITES else nodes
