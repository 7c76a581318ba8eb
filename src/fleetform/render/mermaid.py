"""The fleet as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from fleetform.render.graph import COLOURS, Cluster, Graph, Node
from fleetform.render.words import counted, printable, spans


def mermaid(graph: Graph) -> str:
    # The title holds only the fleet's name, which is an identifier.
    rows, edges = ["---", f"title: {graph.title}", "---", "flowchart LR"], []
    balancers = {node.key: f"b{index}" for index, node in enumerate(graph.balancers)}
    networks = {name: f"w{index}" for index, name in enumerate(graph.networks)}
    rows += [f"  {balancers[n.key]}{{{{{_label(n)}}}}}:::{_class(n)}" for n in graph.balancers]
    for index, (zone, clusters) in enumerate(graph.zones.items()):
        rows.append(f'  subgraph z{index}["{_text(zone)}"]')
        for cluster in clusters:
            for node in cluster.nodes if graph.is_detailed else _folded(cluster):
                id_ = f"n{len(rows)}"
                rows.append(f"    {id_}[{_label(node)}]:::{_class(node)}")
                edges += [
                    f'  {balancers[name]} -->|"{_text(entries)}"| {id_}'
                    for name, entries in cluster.balancers
                ]
                edges += [f"  {id_} --- {networks[name]}" for name in cluster.networks]
        rows += ["  end", f"  style z{index} fill:none,stroke:#8c959f,stroke-dasharray:4"]
    rows += [f'  {id_}(["{_text(name)}"])' for name, id_ in networks.items()]
    styles = [
        f"  classDef {action or 'same'} fill:{fill},stroke:{border},color:#1f2328"
        for action, (fill, border) in COLOURS.items()
    ]
    return "\n".join([*rows, *edges, *styles])


def _folded(cluster: Cluster) -> Iterator[Node]:
    for action, keys in cluster.by_action().items():
        yield Node(spans(keys, 3), action, counted(len(keys), "node") if keys[1:] else "")


def _class(node: Node) -> str:
    return node.action or "same"


def _label(node: Node) -> str:
    parts = (node.key, node.detail, node.action and f"to {node.action}")
    return f'"{"<br>".join(_text(part) for part in parts if part)}"'


def _text(text: str) -> str:
    """Mermaid reads HTML, Markdown, icons and directives in a label, but not in an entity."""
    risky = r"[^\w ,./:-]|_|:(?![0-9])|(?<=^\d)\.(?= )|^-|(?<=direction) "
    return re.sub(risky, lambda found: f"#{ord(found[0])};", printable(text))
