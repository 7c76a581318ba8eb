"""Jinja's sandbox, with limits on work and output, and errors that say what to do."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sized
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from fleetform.model.problems import Problem, suggest
from fleetform.spec.limits import MAX_TEMPLATE_VALUE
from fleetform.spec.settings.base import ValidationError, refuse
from fleetform.spec.template_budget import METER

_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "to_bytes"}
_SLOW_FILTERS = {"pprint", "striptags", "urlize", "wordwrap"}
_SLOW_FILTER_INPUT = 64 * 1024
_PICKERS = {"attr", "d", "default", "first", "get", "last"}
"""They return a value that exists already."""
# Filters are written in Python, so going through a value costs them more than `Meter.scan` counts.
_STEPS_PER_ENTRY, _STEPS_PER_CHARACTER = 1 / 4, 1 / 64
_NODES_PER_STEP = 10
"""Of the syntax tree, in a body that may run many times."""
_FIELD = re.compile(r"%(?:\(\w*\))?[-+ #.0-9]+|\{[^{}]*\}")
_DIGIT_WEIGHT = 100
"""For each bit of a number. Long before a number fills the limit, it is too slow."""


def _foresee(name: str, arguments: list[Any]) -> None:
    """Refuse a call whose result would be huge, before it is made."""
    meter = METER.get()
    texts = [argument for argument in arguments if isinstance(argument, str)]
    number = max((abs(a) for a in arguments if isinstance(a, int)), default=0)
    if name in _SLOW_FILTERS:
        meter.check_size(sum(map(meter.weigh, arguments)), _SLOW_FILTER_INPUT)
    if name in _PADDING:
        width = max([number, *map(len, texts[1:])])
        meter.check_size(width * (1 + sum(text.count("\n") + text.count("\t") for text in texts)))
    elif name in ("round", "slice") and arguments:
        given = [abs(a) for a in arguments[1:] if isinstance(a, int)]
        meter.check_size(max(given, default=0) * _DIGIT_WEIGHT)
    elif name == "tojson" and arguments:
        indent = max([number, *map(meter.weigh, arguments[1:])]) if arguments[1:] else 0
        meter.check_size(meter.weigh(arguments[0]) * indent // 16, MAX_TEMPLATE_VALUE)
    elif name in ("format", "format_map") and texts:
        _foresee_format(texts[0], arguments[1:])
    elif name == "replace" and len(arguments) > 2:
        text, old, new = map(str, arguments[:3])
        meter.check_size(text.count(old) * len(new))
    elif name in ("translate", "wordwrap") and len(arguments) > 1:
        pieces = meter.weigh(arguments[0]) // (number or 1)
        meter.check_size(pieces * _heaviest(arguments[1:]), MAX_TEMPLATE_VALUE)
    elif name == "join" and len(arguments) > 1 and all(isinstance(a, Sized) for a in arguments[:2]):
        meter.check_size(len(arguments[0]) * len(arguments[1]))


def _foresee_format(text: str, arguments: list[Any]) -> None:
    meter = METER.get()
    widths = re.findall(r"[%:.)][^\w{}%:.)]{0,4}([0-9]{1,18})", " ".join(_FIELD.findall(text)))
    meter.check_size(sum(map(int, widths)))
    if re.search(r"%[-+ #0.0-9]{0,20}\*|:[^{}]{0,20}\{", text):  # An argument gives the width.
        meter.check_size(sum(abs(a) for a in _spread(arguments) if isinstance(a, int)))
    fields = text.count("{") + text.count("%(")
    meter.check_size(fields * _heaviest(arguments), MAX_TEMPLATE_VALUE)


def _spread(arguments: list[Any]) -> Iterator[Any]:
    """Yield the arguments, with each tuple or map replaced by what it holds."""
    for argument in arguments:
        if isinstance(argument, Mapping):
            yield from argument.values()
        else:
            yield from argument if isinstance(argument, tuple) else [argument]


def _heaviest(arguments: list[Any]) -> int:
    return max(map(METER.get().weigh, _spread(arguments)), default=0)


def _foresee_operator(operator: str, left: Any, right: Any) -> int | None:
    """Refuse an operation whose result would be huge. Return the weight of a list that it makes."""
    meter = METER.get()
    if operator == "%" and isinstance(left, str):
        _foresee_format(left, [right])
    elif isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        bits = bits * right if operator == "**" else bits + right.bit_length()
        meter.check_size(bits * _DIGIT_WEIGHT)
    elif operator in ("+", "*"):
        if isinstance(left, int):
            left, right = right, left
        repeats = operator == "*" and isinstance(right, int)
        weight = meter.weigh(left) * right if repeats else meter.weigh(left) + meter.weigh(right)
        if isinstance(left, list | tuple):
            meter.check_size(weight, MAX_TEMPLATE_VALUE)
            return max(weight, 0)
        meter.check_size(weight)
    return None


def _listed(arguments: Iterable[Any]) -> list[Any]:
    """Turn lazy arguments into lists, whose length can be known."""
    return [list(each) if isinstance(each, Iterator) else each for each in arguments]


def _watched(values: Iterable[Any]) -> Iterator[Any]:
    """Yield a filter's values, counting the work and their weight together."""
    meter, weight = METER.get(), 0
    for value in values:
        weight += 16 + meter.weigh(value)
        meter.check_size(weight, MAX_TEMPLATE_VALUE)
        meter.step(_STEPS_PER_ENTRY)
        yield value


def _result(name: str, value: Any) -> Any:
    if name in _PICKERS or isinstance(value, LoopContext):
        return value
    return _watched(value) if isinstance(value, Iterator) else METER.get().admit(value)


class UnknownNameError(ValidationError):
    def __init__(self, name: str, fix: str) -> None:
        cause = "Nothing there has this name."
        super().__init__(Problem(f"The template uses unknown {name}", cause, fix))
        self.name = name


class _Unknown(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        if self._undefined_hint:
            return self._undefined_hint
        holder, name = self._undefined_obj, str(self._undefined_name)
        known = METER.get().names if holder is missing else ()
        fix = suggest(name, map(str, holder) if isinstance(holder, Mapping) else known)
        raise UnknownNameError(name, fix)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%", "+"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Mapping) and attribute in obj:  # A group may be called "items".
            return obj[attribute]
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        METER.get().scan(argument)
        return super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        weight = _foresee_operator(operator, left, right)
        return METER.get().admit(super().call_binop(context, operator, left, right), weight)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        METER.get().step()
        name = ""
        if not isinstance(function, Undefined):
            name = getattr(function, "__name__", "")
            args = tuple(_listed(args)) if name == "join" else args
            # The sandbox wraps str.format in a function of its own.
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
            given = [value for key, value in kwargs.items() if not key.startswith("_")]
            _foresee(name, [owner, *args, *given])
            if isinstance(owner, str | list | tuple):
                METER.get().scan(owner)
        return _result(name, super().call(context, function, *args, **kwargs))


@pass_context
def _admitted(_: Context, value: Any) -> Any:
    return METER.get().admit(value)


@pass_context
def _charged(_: Context, value: Any, steps: float) -> Any:
    METER.get().step(steps)
    return value


@pass_context
def _compared(_: Context | None, value: Any, operator: str) -> Any:
    """Count the right side of a comparison. Finding a key in a map reads none of the map."""
    if not (operator in ("in", "notin") and isinstance(value, Mapping)):
        METER.get().scan(value)
    return value


@pass_context
def _as_text(_: Context, value: Any) -> str:
    """Count one side of a `~` before the sides are joined."""
    text = str(value)
    METER.get().allocate(sys.getsizeof(text))
    return text


@pass_context
def _joined(_: Context, text: str) -> str:
    METER.get().check_size(len(text))
    return text


@pass_context
def _counted(_: Context, values: Iterable[Any]) -> Iterator[Any]:
    step = METER.get().step
    for value in values:
        step()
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
    meter = METER.get()
    meter.output += len(text)
    meter.check_size(meter.output)
    meter.allocate(len(text))
    return text


def _count_input(name: str, value: Any) -> None:
    meter = METER.get()
    meter.scan(value)
    if isinstance(value, str):
        meter.step(
            len(value) * (_STEPS_PER_ENTRY if name in _SLOW_FILTERS else _STEPS_PER_CHARACTER)
        )
    elif isinstance(value, list | tuple | dict | range | MappingView):
        meter.step(len(value) * _STEPS_PER_ENTRY)


def _guarded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        METER.get().step()
        given = _listed(args[skipped:]) if name == "join" else list(args[skipped:])
        _foresee(name, [*given, *kwargs.values()])
        if given and name not in (*_PICKERS, "length", "count"):
            _count_input(name, given[0])
        if name == "sum":  # Adding up lists copies the total at each turn.
            given[0] = _watched(given[0])
        return _result(name, function(*args[:skipped], *given, **kwargs))

    return guarded


def _guarded_test(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        METER.get().step(_STEPS_PER_ENTRY)
        for operand in (*args[1:], *kwargs.values()):
            _compared(None, operand, name)
        return function(*args, **kwargs)

    return guarded


class _Metering(NodeTransformer):
    """Sends through the meter what Jinja has no hooks for: loops, output, `~`, literals, slices."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        repeats = isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block)
        steps = sum(1 for _ in node.find_all(nodes.Node)) / _NODES_PER_STEP if repeats else 0
        node = super().generic_visit(node)
        match node:
            case nodes.For() | nodes.Macro() | nodes.CallBlock() | nodes.Block():
                charge = _through("_charged", nodes.Const(None, lineno=node.lineno), steps)
                node.body.insert(0, nodes.ExprStmt(charge, lineno=node.lineno))
                if isinstance(node, nodes.For):
                    node.iter = _through("_counted", node.iter)
                    node.test = node.test and _through("_charged", node.test, steps)
            case nodes.Operand():
                node.expr = _through("_compared", node.expr, node.op)
            case nodes.Output():
                node.nodes = [_through("_written", child) for child in node.nodes]
            case nodes.Concat():
                node.nodes = [_through("_as_text", child) for child in node.nodes]
                return _through("_joined", node)
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Compare():
                return _through("_admitted", node)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through("_admitted", node)
        return node


def _through(name: str, node: nodes.Node, *constants: Any) -> nodes.Filter:
    args = [nodes.Const(each) for each in constants]
    return nodes.Filter(
        node, name, args, [], None, None, lineno=node.lineno, environment=ENVIRONMENT
    )


def metered(tree: nodes.Template) -> nodes.Template:
    _Metering().visit(tree)
    return tree


ENVIRONMENT = _Environment(undefined=_Unknown, keep_trailing_newline=True, optimized=False)
# What is random would change the fleet on every run.
del ENVIRONMENT.filters["random"], ENVIRONMENT.globals["lipsum"]
ENVIRONMENT.filters = {name: _guarded_filter(name, f) for name, f in ENVIRONMENT.filters.items()}
ENVIRONMENT.tests = {name: _guarded_test(name, test) for name, test in ENVIRONMENT.tests.items()}  # type: ignore[arg-type]
ENVIRONMENT.filters.update(_charged=_charged, _compared=_compared)
ENVIRONMENT.filters.update(
    _admitted=_admitted, _as_text=_as_text, _counted=_counted, _joined=_joined, _written=_written
)
