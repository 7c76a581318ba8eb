"""What is past a limit is refused early, and what is merely large still loads."""

import pytest

from fleetform.spec import parse, templates
from fleetform.spec.settings.base import ValidationError
from fleetform.spec.template_budget import Budget
from fleetform.spec.templates import Template


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: [" + "1," * 500_001 + "]", "holds too much"),
        ("- a\n" * 9999, "not a fleet file"),
        ("nodes:\n" + "".join(f" n{n}: {{}}\n" for n in range(20_001)), "Too many nodes"),
        ("#" * 30_000 + "\na: " + "[" * 50, "nested too deeply"),
        (f"a: &a {'x' * 99_999}\nb: [{'*a,' * 999}]", "holds too much"),
    ],
    ids=["values", "list", "nodes", "depth", "aliases"],
)
def test_a_large_file_is_refused_before_the_slow_parser_starts(files, monkeypatch, text, said):
    monkeypatch.delattr(parse, "YAML")

    assert said in files.problems(files.write(text.encode()))[0].summary


def test_a_large_file_that_only_yaml_1_2_can_read_still_loads(files):
    fleet = files.load("#" * 30_000 + '\nnodes: {a: {metadata: {e: "\\ud83d\\ude00"}}}')

    assert fleet.nodes()["a"].settings.metadata == {"e": "😀"}


def test_an_alias_counts_as_deep_as_what_it_stands_for(files):
    deep = "[" * 25 + "]" * 25

    assert "too deeply" in files.problem(f"a: &a {deep}\nb: {deep.replace('[]', '[*a]')}").summary


@pytest.mark.parametrize(
    "work",
    [
        "{% for a in range(99999) %}{% endfor %}",
        "{% set a = 'x' * 999999 %}",
        "{% for a in range(99999) %}{% endfor %}{{ 1 / 0 }}",
    ],
)
def test_all_nodes_share_one_budget(files, monkeypatch, work):
    runs, run = [], Template._run
    monkeypatch.setattr(templates.Template, "_run", lambda *given: runs.append(1) or run(*given))

    problem = files.problem(f'groups: {{a: {{count: 500, name: "{work}{{{{ node }}}}"}}}}')

    assert "too much work" in problem.summary or "division by zero" in problem.cause
    assert len(runs) < 100


def test_light_templates_never_use_up_the_budget():
    budget = Budget(steps=0, memory=0)
    template = Template("{{ '%s-%02d' | format(node | upper, 7) }}")

    assert [template.render({"node": node}, budget) for node in "ab"] == ["A-07", "B-07"]


def test_what_is_the_same_for_every_node_is_rendered_once(files):
    text = "{% for a in range(9999) %}{% endfor %}{{ group }}"

    fleet = files.load(f'groups: {{a: {{count: 200, metadata: {{k: "{text}"}}}}}}')

    assert {node.settings.metadata["k"] for node in fleet.nodes().values()} == {"a"}


def test_a_loop_of_slow_turns_is_stopped_by_the_clock():
    template = Template("{% set a = [0] * 99999 %}{% for b in a %}{{ 1 in a or '' }}{% endfor %}")

    with pytest.raises(ValidationError) as caught:
        template.render({}, Budget(seconds=0.02))

    assert "processor time" in caught.value.problems[0].cause


def test_a_template_may_gather_every_peer_of_a_large_fleet():
    peers = [{"name": f"db-{n}", "ip": "10.0.0.1", "ips": ["10.0.0.1"]} for n in range(2000)]
    template = Template(
        "{% set all = namespace(peers=[], text='') %}"
        "{% for peer in groups.db | sort(attribute='name') %}"
        "{% set all.peers = all.peers + [peer] %}{% set all.text = all.text ~ peer.ip %}"
        "{% endfor %}{{ all.peers | length }} {{ all.text | length }}"
    )

    assert template.render({"groups": {"db": peers}}) == "2000 16000"
