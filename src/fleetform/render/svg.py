"""The fleet as an SVG picture: balancers on the left, zones in the middle, networks on the right.

Clusters are stacked in one column, so no line ever crosses a box.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape

from rich.cells import cell_len, set_cell_size

from fleetform.render.graph import COLOURS, Cluster, Graph, Node
from fleetform.render.words import SIGNS, counted, printable, spans

_MARGIN, _PAD, _TOP = 20, 12, 76
_SIDE, _SIDE_HEIGHT, _GAP = 170, 44, 70  # Balancers and networks, and the room for their lines.
_CARD = 510
_LETTER = 7.3  # The width of one, in a 12 px monospace font.
_INK, _FAINT, _LINK = "#1f2328", "#59636e", "#0969da"


def svg(graph: Graph) -> str:
    canvas = _Canvas()
    left = _MARGIN + (_SIDE + _GAP if graph.balancers else 0)
    card_x, right = left + _PAD, left + _CARD + 2 * _PAD
    to_balancers: dict[str, list[float]] = defaultdict(list)
    to_networks: dict[str, list[float]] = defaultdict(list)
    y: float = _TOP
    for zone, clusters in graph.zones.items():
        top, y = y, y + 28
        for cluster in clusters:
            height = _card(canvas, cluster, card_x, y, graph.is_detailed)
            for name, _ in cluster.balancers:
                to_balancers[name].append(y + height / 2)
            for name in cluster.networks:
                to_networks[name].append(y + height / 2)
            y += height + _PAD
        canvas.box(left, top, right - left, y - top, "none", COLOURS[None][1], dashed=True)
        canvas.text(card_x, top + 18, zone, _CARD, _FAINT)
        y += _PAD

    networks = [Node(name, None, "network") for name in graph.networks]
    bottom = max(
        y,
        _column(canvas, graph.balancers, to_balancers, _MARGIN, card_x),
        _column(canvas, networks, to_networks, right + _GAP, card_x + _CARD),
    )
    width, height = right + (_GAP + _SIDE if networks else 0) + _MARGIN, round(bottom) + _PAD
    canvas.text(_MARGIN, 28, graph.title, width - 2 * _MARGIN, bold=True)
    for index, (action, colours) in enumerate(COLOURS.items()):
        canvas.box(_MARGIN + index * 110, 42, 14, 14, *colours)
        word = f"to {action}" if action else "unchanged"
        canvas.text(_MARGIN + index * 110 + 20, 53, word, 90, _FAINT)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-size="12" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            f"<title>{escape(printable(graph.title))}</title>",
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            *canvas.parts,
            "</svg>",
        ]
    )


class _Canvas:
    def __init__(self) -> None:
        self.parts: list[str] = []

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        fill: str,
        border: str,
        *,
        dashed: bool = False,
        tip: str = "",
    ) -> None:
        dashes = ' stroke-dasharray="5 4"' if dashed else ""
        title = f"<title>{escape(printable(tip))}</title>" if tip else ""
        self.parts.append(
            f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" '
            f'rx="{min(6, height / 5):g}" fill="{fill}" stroke="{border}"{dashes}>{title}</rect>'
        )

    def text(
        self, x: float, y: float, text: str, room: float, colour: str = _INK, bold: bool = False
    ) -> None:
        text, fits = printable(text), int(room / _LETTER)
        if cell_len(text) > fits:
            text = set_cell_size(text, fits - 1) + "…"
        weight = ' font-weight="bold"' if bold else ""
        self.parts.append(
            f'<text x="{x:g}" y="{y:g}" fill="{colour}"{weight}>{escape(text)}</text>'
        )

    def node(self, node: Node, x: float, y: float, width: float) -> None:
        self.box(x, y, width, _SIDE_HEIGHT, *COLOURS[node.action], tip=_tip(node))
        sign = f"{SIGNS[node.action]} " if node.action else ""
        self.text(x + 8, y + 18, sign + node.key, width - 12, bold=True)
        self.text(x + 8, y + 35, node.detail or (node.action or ""), width - 12, _FAINT)

    def curve(self, x1: float, y1: float, x2: float, y2: float) -> None:
        middle = (x1 + x2) / 2
        self.parts.append(
            f'<path d="M{x1:g} {y1:g} C{middle:g} {y1:g} {middle:g} {y2:g} {x2:g} {y2:g}" '
            f'fill="none" stroke="{_LINK}" stroke-opacity="0.6" stroke-width="1.5"/>'
        )


def _card(canvas: _Canvas, cluster: Cluster, x: float, y: float, detailed: bool) -> float:
    """Draw a cluster, and return its height."""
    inner, count = _CARD - 2 * _PAD, len(cluster.nodes)
    across, row = (3, _SIDE_HEIGHT + 6) if detailed else (30, 16)
    step = (inner + (6 if detailed else 3)) / across
    captions = [(f"{name}: {entries}", _LINK) for name, entries in cluster.balancers]
    if not detailed:
        captions += [
            (f"{SIGNS[action] + ' ' if action else ''}{spans(keys, 4)}", COLOURS[action][1])
            for action, keys in cluster.by_action().items()
            if action or len(keys) == count
        ]
    top = y + 30 + 17 * len(captions)
    height = top - y + -(-count // across) * row + 6
    canvas.box(x, y, _CARD, height, "#fff", "#d1d9e0")
    title = f"{cluster.group}{cluster.group and ': '}{counted(count, 'node')}"
    canvas.text(x + _PAD, y + 20, title, inner, bold=True)
    for index, (caption, colour) in enumerate(captions):
        canvas.text(x + _PAD, y + 37 + 17 * index, caption, inner, colour)
    for index, node in enumerate(cluster.nodes):
        left, upper = x + _PAD + index % across * step, top + index // across * row
        if detailed:
            canvas.node(node, left, upper, step - 6)
        else:
            canvas.box(left, upper, 13, 13, *COLOURS[node.action], tip=_tip(node))
    return height


def _column(
    canvas: _Canvas, nodes: Sequence[Node], ends: Mapping[str, list[float]], x: float, card_x: float
) -> float:
    """Draw each box level with the clusters that it is joined to. Return the column's bottom."""
    levels = {n.key: sum(ends[n.key]) / len(ends[n.key]) if ends[n.key] else 0 for n in nodes}
    free: float = _TOP
    for node in sorted(nodes, key=lambda node: levels[node.key]):
        y = max(free, levels[node.key] - _SIDE_HEIGHT / 2)
        for end in ends[node.key]:
            canvas.curve(x + _SIDE if x < card_x else x, y + _SIDE_HEIGHT / 2, card_x, end)
        canvas.node(node, x, y, _SIDE)
        free = y + _SIDE_HEIGHT + _PAD
    return free


def _tip(node: Node) -> str:
    return ", ".join(filter(None, (node.key, node.detail, node.action and f"to {node.action}")))
