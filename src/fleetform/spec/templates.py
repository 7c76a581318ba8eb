"""Jinja templates: compiled once, strict, and knowing which values they use."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.meta import find_undeclared_variables

from fleetform.spec.limits import MAX_TEMPLATE_TOKENS
from fleetform.spec.secrets import UNSET, Secrets
from fleetform.spec.settings.base import KeyPath, ValidationError, refuse
from fleetform.spec.template_budget import Budget
from fleetform.spec.template_sandbox import ENVIRONMENT, UnknownNameError, metered
from fleetform.spec.template_secrets import FENCE, fence_secrets

PEERS = frozenset({"nodes", "groups", "load_balancers"})
# What is known only once other resources have been made.
LATE = PEERS | {"volumes", "joining"}
_DICT_METHODS = frozenset(dir(dict))
_LONGEST_PLAIN = 255
"""A longer template goes through the meter, however plain it is."""


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


class Template:
    def __init__(self, source: str, secret: frozenset[KeyPath] = frozenset()) -> None:
        """`secret` has the paths in `uses` that lead to a secret. Only `pieces` passes it."""
        self.source, self._secret = source, secret
        try:
            if any(islice(ENVIRONMENT.lex(source), MAX_TEMPLATE_TOKENS, None)):
                cause = f"The limit is {MAX_TEMPLATE_TOKENS:,} names, signs and stretches of text."
                raise refuse("The template is too long", cause, "Use a loop for what repeats.")
            tree = ENVIRONMENT.parse(source)
            if secret:
                fence_secrets(tree, lambda node: not secret.isdisjoint(_paths(node)))
            self.lone_value = _lone_value(tree)
            self._parts = _plain_parts(tree) if len(source) <= _LONGEST_PLAIN else None
            with Budget().rendering():  # Jinja works out constant expressions as it compiles.
                self.uses = frozenset(_uses(metered(tree)))
                self._compiled = ENVIRONMENT.from_string(tree)
            self.names = frozenset(str(path[0]) for path in self.uses)
        except ValidationError:
            raise
        except TemplateSyntaxError as error:
            where = f" (line {error.lineno} of the template)" if "\n" in source.strip() else ""
            cause = f"{(error.message or '').rstrip('.')}{where}."
            fix = "Mend it, or put text that is not Jinja between {% raw %} and {% endraw %}."
            raise refuse("Invalid template", cause, fix) from None
        except (RecursionError, SyntaxError, ValueError, MemoryError):
            raise refuse("Invalid template", "It is too complex.", "Simplify it.") from None

    def pieces(self, values: Mapping[str, Any], secrets: Secrets, budget: Budget) -> list[str]:
        """Render it, in pieces that are by turns public and computed from a secret."""
        if secrets.unset and any(UNSET in str(reached(values, path)) for path in self.uses):
            raise refuse("The template reads a variable that is not set")
        known = (path for path in self.uses if path[0] not in LATE) if secrets else ()
        secret = frozenset(path for path in known if secrets.went_into(reached(values, path)))
        template = compiled(self.source, secret) if secret else self
        return template.render(values, budget).split(FENCE)

    def render(self, values: Mapping[str, Any], budget: Budget | None = None) -> str:
        """Render it, or raise ValidationError. Renderings that share a budget share its limits."""
        if self._parts is not None:
            # Most names are like "{{ fleet }}-{{ node }}", for which Jinja is ten times slower.
            parts = [values.get(name) if name else text for text, name in self._parts]
            if all(type(part) in (str, int) for part in parts):
                return "".join(map(str, parts))
        budget = budget or Budget()
        if self in budget.runaways:
            raise budget.runaways[self].with_traceback(None)
        inputs = [values.get(name, ...) for name in self.names]
        key = self, *(each if isinstance(each, str) else id(each) for each in inputs)
        if key not in budget.results:
            peers = (
                0 if self.names.isdisjoint(("nodes", "groups")) else len(values.get("nodes", ()))
            )
            with budget.rendering(tuple(values), peers) as meter:
                try:
                    budget.results[key] = self._run(values), inputs  # They keep their ids.
                except ValidationError as error:
                    if meter.ran_out:
                        budget.runaways[self] = error
                    raise
        return budget.results[key][0]

    def _run(self, values: Mapping[str, Any]) -> str:
        try:
            return self._compiled.render(values)
        except UnknownNameError as error:
            if self._secret and error.name not in self.source:
                cause = "It looks up a name that is computed, perhaps from a secret."
                raise refuse("The template uses an unknown name", cause, "Mend it.") from None
            raise
        except ValidationError:
            raise
        except SecurityError:
            cause = "Templates cannot change values or reach into Python."
            raise refuse("The template is not allowed", cause, "Use filters instead.") from None
        except Exception as error:  # A template can run into any error that Python has.
            detail = "its message may quote a secret, and is hidden" if self._secret else error
            cause = f"{type(error).__name__}: {detail}."
            raise refuse("The template failed", cause, "Mend the expression.") from None


compiled = lru_cache(maxsize=4096)(Template)


def reached(value: Any, path: KeyPath) -> Any:
    """Return the value that one of a template's `uses` leads to."""
    for step in path:
        if not isinstance(value, Mapping):
            break
        value = value.get(step)
    return value


def _lone_value(tree: nodes.Template) -> KeyPath | None:
    """Return ("vars", "zones") for "{{ vars.zones }}", and None if the template does more."""
    match tree.body:
        case [nodes.Output(nodes=[nodes.Getattr() | nodes.Getitem() as only])]:
            return _path(only)
    return None


def _plain_parts(tree: nodes.Template) -> list[tuple[str, str]] | None:
    """Return (text, name) pairs, if the template has nothing but text and bare names."""
    parts = []
    for output in tree.body:
        for node in output.nodes if isinstance(output, nodes.Output) else [output]:
            if isinstance(node, nodes.TemplateData):
                parts.append((node.data, ""))
            elif isinstance(node, nodes.Name):
                parts.append(("", node.name))
            else:
                return None
    return parts


def _uses(tree: nodes.Template) -> Iterator[KeyPath]:
    """Yield what is read from outside, as exactly as the text tells: ("vars", "db", "port")."""
    outside = find_undeclared_variables(tree)
    return (path for path in _paths(tree) if path[0] in outside)


def _paths(root: nodes.Node) -> Iterator[KeyPath]:
    pending = [root]
    while pending:
        node = pending.pop()
        if (path := _path(node)) is None:
            pending.extend(node.iter_child_nodes())
            continue
        yield path
        if isinstance(node, nodes.Call):
            pending.extend(node.args[1:])


def _path(node: nodes.Node) -> KeyPath | None:
    if isinstance(node, nodes.Name):
        return (node.name,)
    key: Any = None
    if isinstance(node, nodes.Getattr) and node.attr not in _DICT_METHODS:
        owner, key = node.node, node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        owner, key = node.node, node.arg.value
    elif (
        isinstance(node, nodes.Call)
        and isinstance(method := node.node, nodes.Getattr)
        and method.attr == "get"
        and node.args
        and isinstance(node.args[0], nodes.Const)
    ):
        owner, key = method.node, node.args[0].value
    start = _path(owner) if isinstance(key, str) and not isinstance(owner, nodes.Call) else None
    return (*start, key) if start else None
