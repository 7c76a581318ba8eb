"""`vars` in settings, and `allow` as a map of named rules."""

import pytest

from fleetform.loading import load
from fleetform.model.problems import FleetError
from fleetform.spec.edit import remove, scale

FILE = """
fleet: "shop-{{ vars.stage }}"
cloud: openstack
region: "{{ vars.stage }}-1"
vars: {stage: test, n: 2, zones: [a, b], public: false, port: 8080, boot: {size: 30}}
defaults:
  flavor: small
  image: "{{ fleet }}-image"
  nics: [{subnet: {a: "{{ vars.stage }}-a", b: other}, dns_name: "{{ node }}"}]
  floating_ip: "{{ vars.public }}"
  boot_volume: "{{ vars.boot }}"
groups:
  web:
    count: "{{ vars.n }}"
    zones: "{{ vars.zones }}"
    protect: "{{ vars.stage == 'prod' }}"
    boot_volume: {type: fast}
    allow: {http: {port: "{{ vars.port }}", from: 10.0.0.0/8}}
    rollout: {batch: "{{ vars.n - 1 }}", ready: {tcp: "{{ vars.port }}"}}
    nodes: {1: {instance_type: "m{{ vars.n }}", volumes: {data: {size: "{{ vars.n * 10 }}"}}}}
load_balancers:
  front:
    network: "{{ vars.stage }}"
    services: {http: {port: "{{ vars.port }}", targets: web}}
"""


def test_vars_reach_settings_of_every_type(files):
    fleet = load([files.write(FILE)])
    first, second = fleet.nodes().values()
    settings = first.settings

    assert (fleet.name, fleet.region, settings.image) == ("shop-test", "test-1", "shop-test-image")
    assert (first.zone, second.zone, settings.flavor) == ("a", "b", "m2")
    assert (settings.nics[0].subnet, settings.nics[0].dns_name) == ("test-a", "web-1")
    assert (settings.floating_ip, settings.protect) == (None, False)
    assert (settings.boot_volume.size, settings.boot_volume.type) == (30, "fast")
    assert (settings.volumes["data"].size, settings.allow[0].port) == (20, (8080, 8080))
    assert (first.rollout.batch, first.rollout.ready.tcp) == (1, 8080)
    assert fleet.load_balancers["front"].services["http"].port == 8080

    nodes = load(["fleet.yaml"], {"n": "3", "stage": "prod", "public": "ext"}).nodes()
    assert len(nodes) == 3
    assert nodes["web-3"].settings.protect and nodes["web-3"].settings.floating_ip.network == "ext"


def test_a_later_layer_adds_to_a_templated_shorthand(files):
    body = """
    vars: {net: ext}
    groups:
      a:
        count: 1
        floating_ip: "{{ vars.net }}"
        nodes: {1: {floating_ip: {dns_name: "{{ node }}"}}}
    """
    floating = files.load(body).nodes()["a-1"].settings.floating_ip

    assert (floating.network, floating.dns_name) == ("ext", "a-1")


def test_braces_stay_where_they_may_be_meant(files, monkeypatch):
    text = "{{ vars.x }} {{.State}}"
    monkeypatch.setenv("KEY", text)
    node = files.node(
        f"user_data: '{text}', admin_pass: '{text}', key_pair: {{env: KEY}}, "
        f"rollout: {{before: '{text}', ready: '{text}'}}, scheduler_hints: {{query: '{text}'}}, "
        f"volumes: {{a: {{size: 1, description: '{text}', metadata: {{a: '{text}'}}}}}}, "
        f"nics: [{{network: a, value_specs: {{a: {{b: ['{text}']}}}}}}]"
    )
    given, volume = node.settings, node.settings.volumes["a"]

    assert {given.user_data, given.admin_pass, given.key_pair, *given.scheduler_hints.query} == {
        text
    }
    assert {node.rollout.before, node.rollout.ready, volume.description, volume.metadata["a"]} == {
        text
    }
    checks = files.node(f"rollout: {{ready: ['{text}', {{ssh: '{text}'}}]}}").rollout.ready
    assert [checks[0], checks[1].ssh] == [text, text]
    assert given.nics[0].value_specs == {"a": {"b": [text]}}


@pytest.mark.parametrize(
    ("setting", "summary"),
    [
        ('count: "{{ vars.m }}"', "The template uses unknown m"),
        ('count: "{{ vars.n.size }}"', "The template uses unknown size"),
        ('count: 1, image: "{{ node }}"', "The template uses unknown node"),
        ('count: 1, image: "{{ vars.n"', "Invalid template"),
        ('count: "{{ vars.n }}"', "Invalid count"),
        ("count: 1, allow: {port: 22, from: a}", "Invalid allow"),
        ("count: 1, allow: {ssh: {prot: 22, from: a}}", "Unknown key prot"),
        ("count: 1, floating_ip: {network: a, dns_name: '{{ node }}!'}", "Invalid dns_name"),
    ],
)
def test_a_mistake_is_one_problem_at_its_line(files, setting, summary):
    problem = files.problem(f"vars: {{n: many}}\ngroups:\n  a: {{{setting}}}\n")

    assert (problem.summary, problem.at.line) == (summary, 6)


def test_a_setting_computed_from_a_secret_is_a_secret(files, monkeypatch):
    monkeypatch.setenv("TEAM", "Red-Team")
    body = "vars: {team: {env: TEAM}}\nnodes:\n  a: {%s: '{{ vars.team | reverse }}'}"

    assert files.load(body % "key_pair").redact("no key maeT-deR") == "no key (hidden)"
    assert "maet" not in str(files.problem(body % "power_state")).lower()


def test_scale_and_remove_leave_a_template_alone(files):
    body = "vars: {n: 2}\ngroups:\n  a: {count: '{{ vars.n }}'}\n  b: {names: ['x{{ vars.n }}']}"
    fleet = files.load(body)
    before = fleet.paths[0].read_text()

    for edit in (
        lambda: scale(fleet, "a", 3),
        lambda: remove(fleet, "a-1"),
        lambda: remove(fleet, "x2"),
    ):
        with pytest.raises(FleetError, match="It is a template"):
            edit()
    assert fleet.paths[0].read_text() == before


def test_named_rules_merge_like_any_map(files):
    files.fleet("""
    groups:
      web: {count: 2, nodes: {2: {allow: {ssh: {from: 10.1.0.0/16}, env: null}}}}
      db: {count: 1, allow: [{port: 5432, from: web}]}
      idle: {count: 0, allow: {sql: {port: 1, from: db}}}
    """)
    rules = "{ssh: {port: 22, from: 10.0.0.0/8}, env: {port: 9100, from: web}}"
    fleet = load(["fleet.yaml", files.write(f"defaults: {{allow: {rules}}}", "more.yaml")])
    nodes = fleet.nodes()

    assert {k: [(r.port[0], *r.sources) for r in n.settings.allow] for k, n in nodes.items()} == {
        "db-1": [(5432, "web")],
        "web-1": [(22, "10.0.0.0/8"), (9100, "web")],
        "web-2": [(22, "10.1.0.0/16")],
    }
    assert "db" in fleet.idle_sources
    assert nodes["web-1"].locate("allow", 1, "from").file == "more.yaml"
