"""A node that moves loses its server first, so the plan must see that its subnet has room."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Lookup, natural
from fleetform.model.problems import Problem, some_of


def too_few_addresses(
    plan: Plan, wanted: Iterable[tuple[Lookup, str]], free_in: Callable[[Lookup], float]
) -> Iterator[Problem]:
    """`wanted` has a place and a node for each new address that the cloud is to choose.

    What the plan frees does not count, as that may come last.
    """
    takers: dict[Lookup, list[str]] = defaultdict(list)
    for place, node in wanted:
        takers[place].append(node)
    for place, nodes in takers.items():
        if len(nodes) > (free := free_in(place)):
            names = sorted({*nodes}, key=natural)
            yield Problem(
                f"There are too few free addresses in {place}",
                f"The plan needs {len(nodes)}, for {some_of(names, 5)}, and there are {free}.",
                "Use a larger range, or first free some addresses with an apply of its own.",
                plan.seen.nodes[names[0]].locate("nics"),
            )
