"""The writer's promise: loading the file gives each node exactly what went in."""

import json
from pathlib import Path
from textwrap import dedent

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fleetform.clouds.openstack.settings import Settings
from fleetform.loading import load_edited
from fleetform.spec.writer import DraftNode, Reference, Template, write

HEAD = {"fleet": "shop", "cloud": "openstack"}
BASE = {"flavor": "small", "image": "jammy", "nics": [{"network": "lan"}]}


def loaded(text):
    return load_edited(["fleet.yaml"], {}, {Path("fleet.yaml"): text})


def numbered(group, number, **more):
    return DraftNode(f"{group}-{number}", BASE | more, group, number)


def test_shared_settings_rise_and_gaps_are_retired():
    machines = [
        numbered("web", 0, name="web01.example.org", zone="a", metadata={"role": "web"}),
        numbered("web", 2, name="web03.example.org", zone="b", metadata={"role": "web"}),
        numbered(
            "web", 3, name="web04.example.org", zone="a", metadata={"role": "web"}, flavor="x"
        ),
        numbered("db", 1, name="shop-db-1", metadata={"role": "db"}),
    ]
    comments = {(): ["From Terraform."], ("groups", "db", "absent"): ["Two\nlines"]}

    assert write(HEAD, machines, comments=comments) == dedent("""\
        # From Terraform.
        fleet: shop
        cloud: openstack

        defaults:
          flavor: small
          image: jammy
          nics: [{network: lan}]
          metadata: {role: "{{ group }}"}

        groups:
          web:
            count: 3
            first_number: 0
            retired: [1]
            zones: [a, b]
            name: "web{{ '%02d' | format(number + 1) }}.example.org"
            nodes:
              3: {flavor: x}
          # Two
          # lines
          db: {count: 1}
        """)


def test_nic_names_become_one_template_in_nic_defaults():
    def machine(key, *networks):
        nics = [{"network": network, "name": f"{network}0.{key}"} for network in networks]
        return DraftNode(key, BASE | {"name": key, "nics": nics})

    text = write(HEAD, [machine("one", "lan"), machine("two", "lan", "san")])

    assert 'nic_defaults: {name: "{{ network }}0.{{ node }}"}' in text
    assert [nic.name for nic in loaded(text).nodes()["two"].settings.nics] == [
        "lan0.two",
        "san0.two",
    ]


def test_a_group_of_one_can_still_grow():
    text = write(HEAD, [numbered("web", 1, name="www1")]).replace("count: 1", "count: 2")

    assert [node.name for node in loaded(text).nodes().values()] == ["www1", "www2"]


def test_references_templates_empty_groups_and_balancers_are_written(monkeypatch):
    monkeypatch.setenv("PASS", "open sesame")
    web = numbered("web", 1, admin_pass=Reference("env", "PASS"), name=Template("x{{ number }}"))
    spare = BASE | {"count": 0}
    services = {"web": {"targets": ["web"], "port": 80}}

    fleet = loaded(
        write(HEAD, [web], {"lb": {"network": "lan", "services": services}}, {}, {"spare": spare})
    )

    assert fleet.nodes()["web-1"].settings.admin_pass == "open sesame"
    assert fleet.nodes()["web-1"].name == "x1"
    assert fleet.groups["spare"].count == 0
    assert fleet.load_balancers["lb"].services["web"].port == 80


def test_no_machines_make_an_empty_fleet():
    assert loaded(write(HEAD, [])).nodes() == {}


PIECES = [
    *("no", "010", "22.10", "null", "~", "52:54:00:12:34:56", "{{", "}}", "{%", "{#", "{", "${x}"),
    *("\n", "\r", "\t", " ", " #", ": ", "- ", "'", '"', "\\", "é", "\x85", "\u2028", "😀", "\0"),
    *("web", "web-1", "shop", "1", "2", "a", "lan", "<<", "*", "---"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
KEYS = ["env", "file", "no", "a b", "010", "role"]
free = st.dictionaries(
    st.sampled_from([*KEYS, "<<"]), texts | st.integers(0, 2) | st.booleans(), max_size=2
)
nic_options = {
    "name": texts,
    "tags": st.lists(texts.filter(bool), max_size=2),
    "security_groups": st.sampled_from([[], ["ssh"]]),
    "value_specs": free | st.fixed_dictionaries({"inner": free}),
}
node_settings = st.fixed_dictionaries(
    {
        "flavor": st.sampled_from(["small", "010", "no"]),
        "image": st.just("22.10"),
        "nics": st.tuples(
            st.fixed_dictionaries({"network": st.just("lan")}, optional=nic_options),
            st.fixed_dictionaries({"network": st.sampled_from(["a", "b"])}, optional=nic_options),
        ),
        "zone": st.sampled_from(["a", "b", None]),
        "metadata": st.dictionaries(st.sampled_from(KEYS), texts, max_size=2),
        "boot_volume": st.sampled_from([None, {}, {"size": 5}, {"size": 5, "type": "ssd"}]),
        "server_group": st.sampled_from(["affinity", {"policy": "affinity", "per": "node"}]),
        "user_data": texts,
    }
)
places = st.tuples(st.sampled_from(["web", "db", None]), st.integers(0, 5), st.integers(0, 4))


@settings(
    max_examples=100,
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(places, min_size=1, max_size=7, unique_by=lambda place: place[:2]),
    st.lists(node_settings, min_size=1, max_size=3),
    st.sampled_from(["shop-{key}", "{key}", "{group}{number:02}", "{{{{{key}{{", "{key}: #"]),
    texts,
)
def test_each_node_loads_with_the_settings_that_went_in(where, shapes, pattern, comment):
    machines = []
    for group, number, shape in where:
        key = f"{group}-{number}" if group and shape else f"{group}.{number}"
        name = pattern.format(key=key, group=group, number=number)
        given = shapes[shape % len(shapes)] | {"name": name}
        machines.append(DraftNode(key, given, group, number, [comment]))

    nodes = loaded(write(HEAD, machines)).nodes()

    assert nodes.keys() == {machine.key for machine in machines}
    for machine in machines:
        assert nodes[machine.key].group == machine.group
        wanted = Settings.model_validate(machine.settings).model_dump_json()
        assert _data(nodes[machine.key].settings.model_dump_json()) == _data(wanted)


def _data(text):

    return json.dumps(json.loads(text), sort_keys=True)
