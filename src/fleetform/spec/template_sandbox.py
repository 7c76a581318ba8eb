"""Jinja's sandbox, with limits on work and output, and errors that say what to do."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from fleetform.model.problems import suggest
from fleetform.spec.limits import MAX_TEMPLATE_OUTPUT, MAX_TEMPLATE_STEPS
from fleetform.spec.settings.base import refuse

_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "tojson"}


@dataclass
class Budget:
    """What one rendering has used up."""

    names: Iterable[str] = ()
    steps: int = 0
    output: int = 0


BUDGET: ContextVar[Budget] = ContextVar("budget")


def _step() -> None:
    budget = BUDGET.get()
    budget.steps += 1
    if budget.steps > MAX_TEMPLATE_STEPS:
        cause = f"The limit is {MAX_TEMPLATE_STEPS:,} loop turns and calls."
        raise refuse("The template does too much work", cause, "Shorten its loops.")


def _fits(size: int) -> None:
    if size > MAX_TEMPLATE_OUTPUT:
        cause = f"The limit is {MAX_TEMPLATE_OUTPUT // 2**20} MiB."
        raise refuse("The template gives too much text", cause, "Shorten it.")


def _size(value: Any) -> int:
    if isinstance(value, int):
        return value.bit_length() * 100  # Long before a number fills the limit, it is too slow.
    return len(value) if isinstance(value, str | list | tuple) else 0


def _foresee(name: str, arguments: list[Any]) -> None:
    """Refuse a call whose result would be huge, before it is made."""
    texts = [argument for argument in arguments if isinstance(argument, str)]
    if name in _PADDING:
        width = max((a for a in arguments if isinstance(a, int)), default=0)
        _fits(width * (1 + sum(text.count("\n") + text.count("\t") for text in texts)))
    elif name == "format" and texts:
        widths = re.findall(r"(?:%|\{[^{}]*:)[^\w{}]*([0-9]{1,18})", texts[0])
        _fits(sum(map(int, widths)))
    elif name == "replace" and len(texts) == 3:
        _fits(texts[0].count(texts[1]) * len(texts[2]))
    elif name == "join" and len(arguments) > 1 and all(isinstance(a, Sized) for a in arguments):
        _fits(len(arguments[0]) * len(arguments[1]))


class _Unknown(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        if self._undefined_hint:
            return self._undefined_hint
        holder, name = self._undefined_obj, str(self._undefined_name)
        known = BUDGET.get().names if holder is missing else ()
        fix = suggest(name, map(str, holder) if isinstance(holder, Mapping) else known)
        raise refuse(f"The template uses unknown {name}", "Nothing there has this name.", fix)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%", "+"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Mapping) and attribute in obj:  # A group may be called "items".
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _foresee("format", [left])
        elif operator == "+" or (operator == "*" and type(left) is type(right)):
            _fits(_size(left) + _size(right))
        elif isinstance(right, int):
            _fits(_size(left) * right)
        elif isinstance(left, int):
            _fits(_size(right) * left)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _step()
        if not isinstance(function, Undefined):
            # The sandbox wraps str.format in a function of its own.
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
            given = [value for key, value in kwargs.items() if not key.startswith("_")]
            _foresee(getattr(function, "__name__", ""), [owner, *args, *given])
        return _bounded(context, super().call(context, function, *args, **kwargs))


@pass_context
def _bounded(_: Context, value: Any) -> Any:
    _fits(_size(value))
    return value


@pass_context
def _counted(_: Context, values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        _step()
        yield value


@pass_context
def _written(_: Context, value: Any) -> str:
    if value is None:
        raise refuse(
            "The template prints a value that is not set",
            "Only a group's nodes have group and number, and zone may be left to the cloud.",
            "Give a fallback, such as {{ group or node }}.",
        )
    text = str(value).lower() if isinstance(value, bool) else str(value)
    budget = BUDGET.get()
    budget.output += len(text)
    _fits(budget.output)
    return text


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _step()
        _foresee(name, [*args[skipped:], *kwargs.values()])
        result = function(*args, **kwargs)
        _fits(_size(result))
        return result

    return guarded


class _Meter(NodeTransformer):
    """Sends loops, `~` and output through the budget, for which Jinja has no hooks."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("_counted", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [_through("_written", child) for child in node.nodes]
        return _through("_bounded", node) if isinstance(node, nodes.Concat) else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno, environment=ENVIRONMENT)


def meter(tree: nodes.Template) -> nodes.Template:
    _Meter().visit(tree)
    return tree


ENVIRONMENT = _Environment(undefined=_Unknown, keep_trailing_newline=True, optimized=False)
# What is random would change the fleet on every run.
del ENVIRONMENT.filters["random"], ENVIRONMENT.globals["lipsum"]
ENVIRONMENT.filters = {name: _guarded(name, call) for name, call in ENVIRONMENT.filters.items()}
ENVIRONMENT.filters.update(_bounded=_bounded, _counted=_counted, _written=_written)
