"""HCL text, laid out as `tofu fmt` would. python-hcl2 neither aligns nor escapes templates."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

WIDTH = 100
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_KEYWORDS = ("for", "null", "true", "false")


class Raw(str):
    """An expression on one line."""


class Text(tuple[Any, ...]):
    """A string in pieces: literal text, and expressions."""


@dataclass(frozen=True)
class Block:
    head: str
    body: Sequence["Block | tuple[str, Any]"]
    comment: str = ""


@dataclass(frozen=True)
class Loop:
    """A `for` expression that gives a map of objects."""

    head: str
    each: dict[str, Any]


def quoted(text: str) -> str:
    return inline(text)


def key(text: str) -> str:
    bare = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text) and text not in _KEYWORDS
    # Alignment counts what a reader takes for characters, which is only simple in ASCII.
    return text if bare else "".join(c if c.isascii() else _coded(c) for c in quoted(text))


def inline(value: Any) -> str:
    if isinstance(value, Raw):
        return value
    if isinstance(value, str | Text):
        pieces = _pieces(value)
        if len(pieces) == 1 and isinstance(pieces[0], Raw):
            return pieces[0]
        return f'"{"".join(_template(pieces, quote=True))}"'
    if isinstance(value, dict):
        pairs = ", ".join(f"{key(name)} = {inline(item)}" for name, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    return "null" if value is None else str(value).lower()


def document(blocks: Iterable[Block]) -> str:
    return "\n".join("\n".join(_block(each, "")) + "\n" for each in blocks)


def _block(block: Block, indent: str) -> list[str]:
    lines = [f"{indent}# {line}" for line in block.comment.splitlines()]
    inner: list[list[str]] = []
    # A blank line sets off each nested block, and for_each.
    for sort, run in groupby(block.body, lambda e: isinstance(e, Block) or e[0] == "for_each" or 0):
        entries: list[Any] = list(run)
        for chunk in ([entry] for entry in entries) if sort else [entries]:
            nested = isinstance(chunk[0], Block)
            inner.append(
                _block(chunk[0], indent + "  ") if nested else _assignments(chunk, indent + "  ")
            )
    if not inner:
        return [*lines, f"{indent}{block.head} {{}}"]
    body = [line for chunk in inner for line in ("", *chunk)][1:]
    return [*lines, f"{indent}{block.head} {{", *body, f"{indent}}}"]


def _assignments(pairs: Iterable[tuple[str, Any]], indent: str) -> list[str]:
    rows = [(name, _value(value, indent, len(name), heredoc=True)) for name, value in pairs]
    lines = []
    # An open bracket ends a run of aligned signs. A heredoc does not.
    for opens, run in groupby(rows, lambda row: row[1][0] in ("{", "[")):
        together = list(run)
        width = 0 if opens else max(len(name) for name, _ in together)
        for name, (first, *rest) in together:
            lines += [f"{indent}{name:{width}} = {first}", *rest]
    return lines


def _value(value: Any, indent: str, used: int, heredoc: bool = False) -> list[str]:
    if heredoc and isinstance(value, str | Text) and (lines := _heredoc(value, indent)):
        return lines
    if isinstance(value, Loop):
        rows = _assignments(value.each.items(), indent + "    ")
        return ["{", f"{indent}  {value.head}{{", *rows, f"{indent}  }}", f"{indent}}}"]
    line = inline(value)
    fits = len(indent) + used + len(line) + 3 <= WIDTH
    if isinstance(value, dict) and value and (not fits or len(value) > 2 or "{ " in line[1:]):
        pairs = ((key(name), item) for name, item in value.items())
        return ["{", *_assignments(pairs, indent + "  "), f"{indent}}}"]
    if isinstance(value, list) and value and not fits:
        lines = ["["]
        for item in value:
            first, *rest = _value(item, indent + "  ", 0)
            lines += [f"{indent}  {first}", *rest]
            lines[-1] += ","
        return [*lines, f"{indent}]"]
    return [line]


def _heredoc(value: str | Text, indent: str) -> list[str] | None:
    """Only for text that `<<-` gives back exactly: it strips the least indentation of any line."""
    pieces = _pieces(value)
    plain = "".join("x" if isinstance(piece, Raw) else piece for piece in pieces)
    *rows, last = plain.split("\n")
    if last or len(rows) < 2 or not rows[0][:1].strip():
        return None
    if not all(row.isprintable() and row == row.rstrip() and row.strip() != "EOT" for row in rows):
        return None
    # The scanner of heredocs stumbles over a sign that ends a line.
    if any(row.endswith(("$", "%")) for row in rows):
        return None
    rows = "".join(_template(pieces, quote=False)).split("\n")[:-1]
    return ["<<-EOT", *(row and f"{indent}  {row}" for row in rows), f"{indent}EOT"]


def _pieces(value: str | Text) -> list[str]:
    return [piece for piece in value if piece] if isinstance(value, Text) else [value]


def _template(pieces: Sequence[str], quote: bool) -> Iterable[str]:
    for index, piece in enumerate(pieces):
        if isinstance(piece, Raw):
            yield f"${{{piece}}}"
            continue
        if quote:
            piece = "".join(_ESCAPES.get(c) or (c if c.isprintable() else _coded(c)) for c in piece)
        # Doubling the sign escapes it only where no other sign comes before.
        opening = r"[$%]+\{" + (r"|[$%]+\Z" if index < len(pieces) - 1 else "")
        yield re.sub(opening, _inert, piece)


def _inert(match: re.Match[str]) -> str:
    signs = match[0].removesuffix("{")
    if match[0] in ("${", "%{"):
        return signs + match[0]
    return f'${{"{signs}"}}{match[0][len(signs) :]}'


def _coded(character: str) -> str:
    number = ord(character)
    return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"
