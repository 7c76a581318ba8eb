"""Small pieces of wording that the views share."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fleetform.clouds import PROVIDERS
from fleetform.model.address import natural

Doc = Mapping[str, Any]

CLOUD_TITLES = {name: provider.title for name, provider in PROVIDERS.items()}
SIGNS = {"create": "+", "update": "~", "replace": "-/+", "delete": "-"}
STYLES = {"create": "green", "update": "yellow", "replace": "magenta", "delete": "red"}


def printable(text: object) -> str:
    """Spell out line breaks, terminal escapes and direction marks, so that they do nothing."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def numbered(node: str) -> tuple[str, int] | None:
    """Split app-12 into ("app-", 12)."""
    match = re.fullmatch(r"(.*-)(0|[1-9][0-9]*)", node)
    return (match[1], int(match[2])) if match else None


def spans(nodes: Iterable[str], limit: int | None = None) -> str:
    """Return names as "app-1..3, app-7, db-1". Beyond `limit` spans, the rest are only counted."""
    runs: list[list[str]] = []
    for node in sorted(nodes, key=natural):
        last = numbered(runs[-1][-1]) if runs else None
        if last and numbered(node) == (last[0], last[1] + 1):
            runs[-1].append(node)
        else:
            runs.append([node])
    shown = runs[:limit]
    text = ", ".join(
        f"{run[0]}..{run[-1].rpartition('-')[2]}" if run[1:] else run[0] for run in shown
    )
    rest = sum(map(len, runs[len(shown) :]))
    return f"{text} and {rest} more" if rest else text


def place(target: Doc) -> str:
    cloud = CLOUD_TITLES[target["cloud"]]
    return f"the {cloud} sandbox, not a real cloud" if target["sandbox"] else cloud


def account(target: Doc) -> tuple[str, str]:
    account, project, region = (target[key] or "(none)" for key in ("account", "project", "region"))
    return f"Account {account}", f"project {project}, region {region}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{int(seconds) // 60} min {int(seconds) % 60} s"
