import re
from xml.etree import ElementTree

import pytest

from fleetform.render.graph import COLOURS, graph_of
from fleetform.render.mermaid import mermaid
from fleetform.render.svg import svg
from tests.render.documents import NASTY, node, status

SVG = "{http://www.w3.org/2000/svg}"


def fleet(size):
    actions = {2: "delete", 3: "replace", 4: "update", size: "create"}
    nodes = {
        f"app-{n}": node(f"app-{n}", actions.get(n), zone=f"az{n % 3}") for n in range(1, size + 1)
    }
    entries = {"per_node": {"ssh": {"nodes": list(nodes)}}, "services": {}}
    return graph_of(
        status(nodes, load_balancers={"gateway": {"address": "203.0.113.9", **entries}})
    )


@pytest.mark.parametrize("size", [5, 500])
def test_the_svg_has_a_box_of_its_own_for_each_node_in_the_colour_of_its_change(size):
    root = ElementTree.fromstring(svg(fleet(size)))

    boxes = {box[0].text.split(",")[0]: box for box in root.iter(f"{SVG}rect") if len(box)}

    assert boxes.keys() == {"gateway", "private", *(f"app-{n}" for n in range(1, size + 1))}
    assert [boxes[f"app-{n}"].get("fill") for n in (1, 2, 3, 4, size)] == [
        COLOURS[action][0] for action in (None, "delete", "replace", "update", "create")
    ]
    places = [[float(b.get(k)) for k in ("x", "y", "width", "height")] for b in boxes.values()]
    for index, (x, y, width, height) in enumerate(places):
        assert x + width <= float(root.get("width")) and y + height <= float(root.get("height"))
        for x2, y2, width2, height2 in places[:index]:
            assert x >= x2 + width2 or x2 >= x + width or y >= y2 + height2 or y2 >= y + height


def test_mermaid_joins_each_node_to_its_balancer_and_network():
    chart = mermaid(fleet(5))

    [id_] = re.findall(r'(\w+)\["app-2<br>10.0.0.5<br>to delete"\]:::delete', chart)
    assert f'b0 -->|"ssh"| {id_}\n' in chart
    assert f"{id_} --- w0\n" in chart


def test_mermaid_folds_500_nodes_but_keeps_the_changed_ones_apart():
    chart = mermaid(fleet(500))

    assert len(chart.splitlines()) < 50
    assert '["app-3<br>to replace"]:::replace' in chart


def test_users_text_stays_text_in_both_pictures():
    graph = graph_of(status({"a": node("a", zone=NASTY, networks=[NASTY, "<b>&"])}))

    root = ElementTree.fromstring(svg(graph))
    chart = mermaid(graph)

    assert {each.tag.removeprefix(SVG) for each in root.iter()} == {
        *("svg", "title", "rect", "text", "path")
    }
    assert "<b>&" in [each.text for each in root.iter(f"{SVG}text")]
    for label in re.findall(r'"(.*)"', chart):
        assert re.fullmatch(r"(#[0-9]+;|<br>|[\w ,./:-])*", label)
