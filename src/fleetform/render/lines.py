"""Lines for a terminal. Text is never read as markup, and never holds a control character."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from fleetform.model.problems import Problem
from fleetform.render.words import printable

Piece = str | tuple[str, str]


def line(*pieces: Piece) -> Text:
    """Join texts and (text, style) pairs."""
    pairs = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def paragraph(
    text: str, width: int, style: str = "", first: str = "", rest: str = ""
) -> list[Text]:
    """Wrap at spaces only, so that an id or a path can still be copied."""
    rows = textwrap.wrap(
        printable(text),
        max(width, len(rest) + 20),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line((row, style)) for row in rows]


def flow(head: Text, items: Iterable[Text], width: int, indent: int) -> Iterator[Text]:
    """Put items after `head`, two spaces apart, on as few lines as they need."""
    row = head.copy()
    for item in items:
        if row.cell_len + 2 + item.cell_len > width and row.cell_len > indent:
            yield row
            row = Text(" " * (indent - 2))
        row.append("  ").append_text(item)
    yield row


def table(rows: Sequence[Sequence[Piece]]) -> Iterator[Text]:
    """Align columns, and drop those that are empty below the heading. Nothing is ever cut off."""
    cells = [[(c, "") if isinstance(c, str) else c for c in row] for row in rows]
    sizes = [[cell_len(printable(text)) for text, _ in row] for row in cells]
    widths = {
        i: max(column) for i, column in enumerate(zip(*sizes, strict=True)) if any(column[1:])
    }
    for row, size in zip(cells, sizes, strict=True):
        text = line(*(p for i in widths for p in (row[i], " " * (widths[i] - size[i] + 2))))
        text.rstrip()
        yield text


def problems(found: Iterable[Problem], width: int, word: str = "Error") -> Iterator[Text]:
    for index, problem in enumerate(found):
        if index:
            yield line()
        at = f"{problem.at}: " if problem.at else ""
        yield line((f"{word}: ", "bold red"), at, (problem.summary, "bold"))
        for part in (*problem.cause.splitlines(), *problem.fix.splitlines()):
            yield from paragraph(part, width, first="  ", rest="  ")
