import json
import os
from pathlib import Path

import pytest

from fleetform.loading import load
from fleetform.model.problems import FleetError
from fleetform.spec import edit
from fleetform.spec.source import read_source


def scale(paths, group, count):
    return edit.scale(load(paths), group, count)


def remove(paths, node):
    return edit.remove(load(paths), node)


def tail(path):
    return path.read_text().split("\n", 3)[3]


@pytest.mark.parametrize(
    ("node", "before", "after"),
    [
        (
            "a-2",
            "groups:\n  a: {count: 3, zone: z}  # é\n",
            "groups:\n  a: {count: 2, retired: [2], zone: z}  # é\n",
        ),
        (
            "a-1",
            "groups:\n  a:\n    count: '3'  # why\n    # where\n    zone: z",
            "groups:\n  a:\n    count: '2'  # why\n    retired: [1]\n    # where\n    zone: z",
        ),
        (
            "a-3",
            "groups:\n  a:\n    retired:\n    - 1  # died\n    count: 2\n",
            "groups:\n  a:\n    retired:\n    - 1  # died\n    - 3\n    count: 1\n",
        ),
        (
            "a-1",
            "groups:\n  a:\n    retired:  # none\n    count: 2\n",
            "groups:\n  a:\n    retired: [1]  # none\n    count: 1\n",
        ),
        (
            "a-2",
            "groups: {a: {count: 1, retired: [1]}}",
            "groups: {a: {count: 0, retired: [1, 2]}}",
        ),
        (
            "b-1",
            "groups:\n  a: &a {count: 2}\n  b:\n    <<: *a\n",
            "groups:\n  a: &a {count: 2}\n  b:\n    <<: *a\n    count: 1\n    retired: [1]\n",
        ),
        ("x", "groups: {a: {names: [x, y]}}", "groups: {a: {names: [y]}}"),
        (
            "y",
            "groups: {a: {names: [x, y], nodes: {y: {zone: z}}}}",
            "groups: {a: {names: [x], nodes: {}}}",
        ),
        ("x", "groups:\n  a:\n    names:\n      - x\n", "groups:\n  a:\n    names: []\n"),
        (
            "x",
            "nodes:\n  x:\n    user_data: |\n      hi\n\n  # the other\n  y:\n",
            "nodes:\n\n  # the other\n  y:\n",
        ),
        ("x", "nodes:\n  x:\n  y:\n", "nodes:\n  y:\n"),
        ("x", "nodes:\n  x:\n    zone:\n  y:\n", "nodes:\n  y:\n"),
        ("y", "nodes: {\n  x: {},  # x\n  y: {}\n}\n", "nodes: {\n  x: {}  # x\n}\n"),
        (
            "y",
            "nodes: {x: {}, y: {}}\nload_balancers:\n"
            "  l: {network: n, services: {s: {targets: [x, y], port: 1}}}",
            "nodes: {x: {}}\nload_balancers:\n"
            "  l: {network: n, services: {s: {targets: [x], port: 1}}}",
        ),
    ],
)
def test_remove_changes_only_what_it_must(files, node, before, after):
    assert tail(remove([files.fleet(before)], node)) == after


def test_scale_keeps_encoding_line_ends_mode_and_symlink(files):
    text = files.fleet("groups:\n  a:  # 😀\n    count: 3\n").read_text().replace("\n", "\r\n")
    real = files.write(b"\xfe\xff" + text.encode("utf-16-be"), "real/fleet.yaml")
    real.chmod(0o640)
    Path("link.yaml").symlink_to(real)

    scale(["link.yaml"], "a", 12)
    remove(["link.yaml"], "a-4")

    expected = text.replace("count: 3", "count: 11\r\n    retired: [4]")
    assert real.read_bytes() == b"\xfe\xff" + expected.encode("utf-16-be")
    assert (real.stat().st_mode & 0o777, os.listdir("real")) == (0o640, ["fleet.yaml"])
    assert Path("link.yaml").is_symlink()


@pytest.mark.parametrize("indent", [None, 2])
def test_json_stays_json(files, indent):
    data = {"groups": {"a": {"count": 2}, "b": {"names": ["p", "q"]}}, "nodes": {"x": {}, "y": {}}}
    paths = [files.fleet(""), files.write(json.dumps(data, indent=indent), "more.json")]

    for node in ("a-1", "q", "y"):
        remove(paths, node)

    assert json.loads(paths[1].read_text()) == {
        "groups": {"a": {"count": 1, "retired": [1]}, "b": {"names": ["p"]}},
        "nodes": {"x": {}},
    }


def test_the_file_that_wins_is_the_one_edited(files):
    base = files.fleet("groups: {a: {count: 1, retired: [1]}, b: {count: 1}}\nnodes: {x: {}}")
    prod = files.write("groups: {a: {count: 3}}\nnodes:\n  x:\n    zone: z\n", "prod.yaml")
    untouched = base.read_text()

    assert remove([base, prod], "a-3") == remove([base, prod], "x") == prod
    assert prod.read_text() == "groups: {a: {count: 2, retired: [1, 3]}}\nnodes:\n  x: null\n"
    assert base.read_text() == untouched
    assert scale([base, prod], "b", 2) == base
    assert list(load([base, prod]).nodes()) == ["a-2", "a-4", "b-1", "b-2"]


@pytest.mark.parametrize(
    ("body", "edit", "said"),
    [
        ("groups: {app: {count: 1}}", (scale, "ap", 2), "Did you mean app?"),
        ("groups: {app: {count: 1}}", (scale, "app", -1), "Invalid count"),
        ("groups: {app: {count: 1}}", (remove, "app-2"), "Unknown node app-2"),
        ("groups: {app: {names: [x]}}", (scale, "app", 2), "Cannot scale app"),
        ("groups: {a: {count: {env: N}}}", (scale, "a", 2), "Cannot edit count"),
        ("groups: {a: {count: &n 1}, b: {count: *n}}", (scale, "a", 2), "other nodes too"),
        ("groups: {a: &a {count: 1}, b: *a}", (scale, "b", 2), "Cannot edit b"),
        ("groups: {a: {count: 1, name: same}}", (scale, "a", 2), "Repeated server name"),
        ("nodes: {x: {}, y: {allow: [{port: 1, from: x}]}}", (remove, "x"), "Cannot remove x"),
    ],
)
def test_an_edit_that_would_go_wrong_writes_nothing(files, monkeypatch, body, edit, said):
    monkeypatch.setenv("N", "1")
    path = files.fleet(body)

    with pytest.raises(FleetError) as caught:
        edit[0]([path], *edit[1:])

    assert said in str(caught.value)
    assert tail(path) == body


def test_a_failed_write_leaves_the_old_file_and_nothing_else(files, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = files.fleet("groups: {a: {count: 1}}")
    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(FleetError, match="No space left"):
        scale([path], "a", 2)

    assert (tail(path), os.listdir()) == ("groups: {a: {count: 1}}", ["fleet.yaml"])


@pytest.mark.parametrize("mark", ["", "\N{BYTE ORDER MARK}"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_encoding_is_read_and_written_back_as_it_was(files, encoding, mark):
    source = read_source(files.write(f"{mark}a: é😀\r\n".encode(encoding)))

    assert source.text == "a: é😀\r\n"
    assert source.encode("b: ø") == f"{mark}b: ø".encode(encoding)
