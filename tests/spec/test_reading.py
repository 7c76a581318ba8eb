import json
import random
import re

import pytest
from ruamel.yaml import YAML

from fleetform.loading import load
from fleetform.model.problems import FleetError
from fleetform.spec.source import read_text

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "document marks": lambda text: f"---\n{text}...\n".encode(),
    "json with tabs": lambda text: json.dumps(YAML(typ="safe").load(text), indent="\t").encode(),
    "upper-case cloud": lambda text: re.sub(
        r"(?<=cloud: )\w+", lambda m: m[0].upper(), text
    ).encode(),
}


def test_a_file_means_the_same_however_it_was_saved(files, example):
    clean = load([example])

    for name, save in SAVED.items():
        saved = load([files.write(save(example.read_text()))])
        assert (saved.nodes(), saved.load_balancers) == (clean.nodes(), clean.load_balancers), name


def test_text_stays_as_typed_and_numbers_may_be_quoted(files):
    fleet = files.load(r"""
        groups:
          app:
            count: "1"
            flavor: 010
            metadata: {a: no, b: 22.10, c: 1e3, d: 2024-01-01, 5: Zoë, e: "\ud83d\ude00"}
            nics: [{network: a, mac: 52:54:00:12:34:56}]
    """)
    settings = fleet.nodes()["app-1"].settings

    assert (settings.flavor, settings.nics[0].mac) == ("010", "52:54:00:12:34:56")
    assert list(settings.metadata.values()) == ["no", "22.10", "1e3", "2024-01-01", "Zoë", "😀"]


def test_anchors_and_merge_keys(files):
    fleet = files.load("""
        nodes:
          a: &a {flavor: large, key_pair: ops}
          b: {key_pair: dev, <<: [*a, {flavor: tiny, zone: z}]}
    """)
    settings = fleet.nodes()["b"].settings

    assert (settings.flavor, settings.key_pair, settings.zone) == ("large", "dev", "z")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "The file is empty"),
        (b"# later\n---\n", "The file is empty"),
        (b"- a\n", "not a fleet file"),
        (b"fleet: a\ngroups:\n\tapp: {}\n", "fleet.yaml:3:1: Tab in the file"),
        (b"fleet: a\ncloud: aws\nfleet: b\n", "3:1: Repeated key fleet\n  It is also on line 1."),
        (b"fleet: a\ngroups: {app: {count", "The file is cut off"),
        (b'{"fleet": "a', "The file is cut off"),
        (b"fleet: a\n---\nfleet: b\n", "several documents"),
        (b"fleet: a\n<<<<<<< ours\nid: a\n=======\n", "merge conflict"),
        (b"fleet: a\nid: {{ x }}-y\n", "Put a template in quotes"),
        (b"fleet: a\nid: caf\xe9\n", "2:8: The file is not UTF-8 text"),
        (b"fleet: a\nid: \x07\n", "2:5: Invalid character"),
        (b'fleet: "\\ud83d"', "Invalid escape"),
        (b"```yaml\nfleet: a\n```\n", "Code fence"),
        ("fleet:\xa0a\ncloud: aws\n".encode(), "1:7: No-break space"),
        (b"fleet: a\ncloud: aws\ngroups:\n", "It may be cut off"),
        (b"fleet: &a [*a]", "Unknown alias"),
        (b"fleet: a\ncloud: azure", "openstack, aws or gcp"),
        pytest.param(b"a: " + b"[" * 5000, "nested too deeply", id="deep"),
        pytest.param(LAUGHS.encode(), "holds too much", id="aliases"),
        pytest.param(b"#" * 5_000_000, "too large", id="large"),
    ],
)
def test_a_broken_file_gets_a_message_that_names_the_cause(files, data, said):
    assert any(said in str(problem) for problem in files.problems(files.write(data)))


def test_a_missing_file_suggests_its_neighbour(files):
    files.write("", "fleet.yml")

    assert files.problems("fleet.yaml")[0].fix == "Did you mean fleet.yml?"


def test_other_readers_get_plain_text(files):
    assert read_text(files.write("é\r\n".encode("utf-16"))) == "é\n"


BITS = [
    *"{}[]:,&*!|>'\"#%?-\t\n\0 é", "null", "<<: ", "&a ", "*a", "{{", "}}", "{% ", "-1", "1e999",
    "{env: PATH}", "{file: .}", "[]", "{}", "[[a]]", "{a: {b: c}}", "true", "''", "9" * 5000, "²",
    "count", "names", "zones", "nodes", "nics", "tags", "rollout", "retired", "subnet", "name",
    "nic_defaults", "ssh_keys", "user_data_template", "allow", "vars", "labels", "floating_ip",
]  # fmt: skip


def test_no_damage_to_a_file_gives_a_traceback(files, example):
    chance, refused = random.Random(example.name), 0
    for _ in range(120):
        pieces = re.split(r"([\w.-]+|[\[{][^\[\]{}]*[\]}])", example.read_text())
        for _ in range(chance.randint(1, 3)):
            pieces[chance.randrange(1, len(pieces), chance.choice([1, 2, 2]))] = chance.choice(BITS)
        try:
            load([files.write("".join(pieces).encode())])
        except FleetError as error:
            refused += 1
            assert all(problem.at and problem.fix for problem in error.problems)

    assert 0 < refused < 120


def test_load_takes_one_path_or_a_mapping(tmp_path):
    node = {"flavor": "small", "image": "22.10", "nics": [{"network": "net"}]}
    file = {"fleet": "demo", "cloud": "openstack", "nodes": {"web": node}}
    (path := tmp_path / "fleet.yaml").write_text(json.dumps(file))

    for source in (str(path), path, file, [path, {"nodes": {"web": {"flavor": "small"}}}]):
        assert load(source).nodes()["web"].settings.image == "22.10"
    with pytest.raises(FleetError, match="Cannot load the mapping"):
        load({"fleet": object()})
