"""Folds the nodes' instances of a resource into one block, as a person would write it.

What all nodes share stays in the block. Literal differences go into the map of nodes. Differences
that refer to something get a local of their own, since the map must depend on nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fleetform.clouds.terraform import Blocks, Body, Pinned
from fleetform.terraform.expressions import Expressions, is_literal
from fleetform.terraform.hcl import Block, Raw, inline

Entries = list[Block | tuple[str, Any]]


@dataclass
class Factoring:
    expressions: Expressions
    stem: str  # The prefix of the block's locals.
    row: str  # The expression for a node's row of `columns`. Without one, there are none.
    key: str = "each.key"
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)  # By name, then node.
    locals: dict[str, dict[str, Any]] = field(default_factory=dict)

    def body(self, bodies: Mapping[str, Body], prefix: str = "") -> Entries:
        arguments: Entries = []
        blocks: Entries = []
        for name in _names(bodies.values()):
            values = {node: body.get(name) for node, body in bodies.items()}
            if any(isinstance(value, Blocks) for value in values.values()):
                blocks += self._blocks(name, prefix, {n: v or [] for n, v in values.items()})
            elif (value := self.value(prefix + name, values)) is not None:
                arguments.append((name, value))
        return arguments + blocks

    def value(self, name: str, values: Mapping[str, Any]) -> Any:
        resolve = self.expressions.resolve
        own = [resolve(value, node, self.key) for node, value in values.items()]
        pinned = any(isinstance(value, Pinned) and value.value for value in values.values())
        if len(set(map(inline, own))) == 1 and not (pinned and is_literal(own)):
            return own[0]
        if self.row and is_literal(own):
            self.columns[name] = dict(zip(values, own, strict=True))
            return Raw(f"{self.row}.{name}")
        self.locals[f"{self.stem}_{name}"] = {node: resolve(v) for node, v in values.items()}
        return Raw(f"local.{self.stem}_{name}[{self.key}]")

    def _blocks(self, name: str, prefix: str, lists: Mapping[str, list[Body]]) -> Iterator[Block]:
        counts = set(map(len, lists.values()))
        if len(counts) > 1:
            shape = _shape([body for bodies in lists.values() for body in bodies])
            filled = {node: _filled(bodies, shape) for node, bodies in lists.items()}
            yield _dynamic(name, self.value(prefix + name, filled), shape)
            return
        for index in range(count := counts.pop()):
            inner = f"{prefix}{name}_{f'{index}_' if count > 1 else ''}"
            yield Block(name, self.body({node: each[index] for node, each in lists.items()}, inner))


def _names(bodies: Any) -> list[str]:
    return list(dict.fromkeys(name for body in bodies for name in body))


def _shape(bodies: list[Body]) -> dict[str, Any]:
    """Return the arguments that any of the bodies sets: None, or a nested block's shape."""
    shape: dict[str, Any] = {}
    for name in _names(bodies):
        values = [body[name] for body in bodies if body.get(name) is not None]
        if not any(isinstance(value, Blocks) for value in values):
            shape |= {name: None} if values else {}
        elif any(values):
            shape[name] = _shape([body for blocks in values for body in blocks])
    return shape


def _filled(bodies: list[Body], shape: Mapping[str, Any]) -> list[Body]:
    return [
        {
            name: body.get(name) if inner is None else _filled(body.get(name) or [], inner)
            for name, inner in shape.items()
        }
        for body in bodies
    ]


def _dynamic(name: str, source: Any, shape: Mapping[str, Any]) -> Block:
    arguments = {part: Raw(f"{name}.value.{part}") for part in shape}
    content: Entries = [(part, arguments[part]) for part in shape if shape[part] is None]
    content += [_dynamic(p, arguments[p], shape[p]) for p in shape if shape[p] is not None]
    return Block(f'dynamic "{name}"', [("for_each", source), Block("content", content)])
