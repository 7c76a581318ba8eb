"""The results as a Markdown table and as a chart."""

from xml.sax.saxutils import escape

COLUMNS = {
    "wall": "wall s",
    "cpu": "client CPU s",
    "memory": "peak MB",
    "requests": "requests",
    "server_cpu": "server CPU s",
}
COLOURS = {"fleetform": "#0a7d5a", "OpenTofu": "#8a8f98", "OpenTofu -parallelism=100": "#c3c7cf"}


def table(results: dict) -> str:
    """Return one row for each work and tool. In brackets: how many times fleetform's cost."""
    lines = [f"| work | tool | {' | '.join(COLUMNS.values())} |", "| --- | --- |" + " ---: |" * 5]
    for work, tools in results.items():
        ours = tools.get("fleetform", {})
        for index, tool in enumerate(sorted(tools, key=list(COLOURS).index)):
            cells = []
            for column in COLUMNS:
                value = tools[tool][column]
                compared = tool != "fleetform" and column != "server_cpu" and ours.get(column)
                ratio = f" ({_number(value / ours[column])}x)" if compared else ""
                cells.append(_number(value) + ratio)
            lines.append(f"| {'' if index else work} | {tool} | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: dict) -> str:
    """Return bars for wall time, CPU, memory and requests, each panel on its own linear scale."""
    contests = {work: tools for work, tools in results.items() if len(tools) > 2}
    parts, y = [], 48
    for x, (tool, colour) in zip((16, 130, 240), COLOURS.items(), strict=True):
        parts.append(f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>')
        parts.append(_text(x + 17, 22, tool))
    for work, tools in contests.items():
        parts.append(_text(16, y, work, 'font-weight="bold"'))
        for x, column in zip(range(16, 800, 200), list(COLUMNS)[:4], strict=True):
            parts.append(_text(x, y + 16, COLUMNS[column], 'fill="#666"'))
            longest = max(cost[column] for cost in tools.values()) or 1
            for row, (tool, colour) in enumerate(COLOURS.items()):
                value, top = tools[tool][column], y + 21 + 14 * row
                width = max(1, round(135 * value / longest))
                parts.append(
                    f'<rect x="{x}" y="{top}" width="{width}" height="11" fill="{colour}"/>'
                )
                parts.append(_text(x + width + 4, top + 10, _number(value)))
        y += 88
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="816" height="{y - 12}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.1f}"
