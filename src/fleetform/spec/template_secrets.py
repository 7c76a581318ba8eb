"""Finds the parts of a template whose output is computed from a secret."""

from collections.abc import Callable, Iterator
from secrets import token_hex

from jinja2 import nodes

FENCE = f"\0{token_hex(8)}\0"
"""Stands before and after each such part of the output."""

# Through these names, a value can travel without an assignment to a variable.
_CARRIERS = frozenset({"namespace", "self"})


def fence_secrets(tree: nodes.Template, reads_secret: Callable[[nodes.Node], bool]) -> None:
    """Make a template print FENCE around what depends on a secret, by value or by a condition.

    Scopes are not told apart: a name that is given a secret anywhere is secret everywhere.
    """
    names: set[str] = set()

    def is_secret(node: nodes.Node) -> bool:
        used = (
            each.name for each in (node, *node.find_all(nodes.Name)) if type(each) is nodes.Name
        )
        return not names.isdisjoint(used) or reads_secret(node)

    def wholly_secret(body: list[nodes.Node]) -> Iterator[nodes.Node]:
        for statement in body:
            if not isinstance(statement, nodes.Output) and any(map(is_secret, _inputs(statement))):
                yield statement
            else:
                for inner in _bodies(statement):
                    yield from wholly_secret(inner)

    while True:
        statements = list(wholly_secret(tree.body))
        assigned = {name for statement in statements for name in _assigned(statement)}
        if statements or tree.find(nodes.Macro):
            assigned |= _CARRIERS
        if assigned <= names:
            break
        names |= assigned
    whole = set(map(id, statements))

    def fence(body: list[nodes.Node]) -> None:
        fenced: list[nodes.Node] = []
        for statement in body:
            if id(statement) in whole:
                fenced += nodes.Output([_fence()]), statement, nodes.Output([_fence()])
                continue
            fenced.append(statement)
            if isinstance(statement, nodes.Output):
                statement.nodes = [
                    each
                    for part in statement.nodes
                    for each in ((_fence(), part, _fence()) if is_secret(part) else (part,))
                ]
            for inner in _bodies(statement):
                fence(inner)
        body[:] = fenced

    fence(tree.body)
    tree.set_lineno(1).set_environment(tree.environment)  # type: ignore[arg-type]


def _fence() -> nodes.TemplateData:
    return nodes.TemplateData(FENCE)


def _bodies(statement: nodes.Node) -> list[list[nodes.Node]]:
    """Return a statement's inner statements, if they write straight to the output."""
    match statement:
        case nodes.If():
            return [statement.body, *(each.body for each in statement.elif_), statement.else_]
        case nodes.For(recursive=False):
            return [statement.body, statement.else_]
    return []


def _inputs(statement: nodes.Node) -> list[nodes.Node]:
    """Return what decides all that a statement does."""
    match statement:
        case nodes.If():
            return [statement.test, *(each.test for each in statement.elif_)]
        case nodes.For(recursive=False):
            return [statement.iter, *([statement.test] if statement.test else [])]
    return [statement]


def _assigned(statement: nodes.Node) -> Iterator[str]:
    for node in (statement, *statement.find_all((nodes.Name, nodes.Macro))):
        if isinstance(node, nodes.Macro) or (isinstance(node, nodes.Name) and node.ctx == "store"):
            yield node.name
