import email

import pytest
from ruamel.yaml import YAML

from fleetform.model.problems import FleetError

KEY = "ssh-ed25519 AAAAC3Nz me@example"


def rendered(files, template, vars="{}", **overrides):
    files.write(template.encode(), "boot.j2")
    body = f"vars: {vars}\ngroups: {{app: {{count: 2, user_data_template: {{file: boot.j2}}}}}}"
    return files.load(body, **overrides).nodes()["app-1"]


def no_peers():
    raise AssertionError("peers were asked for")


def test_plain_user_data_is_untouched_and_is_its_own_identity(files):
    node = files.node('user_data: "{{ not_a_template }}\\n"')

    assert node.user_data(no_peers) == node.user_data_identity == "{{ not_a_template }}\n"
    assert files.node("").user_data(no_peers) is files.node("").user_data_identity is None


def test_vars_keep_their_text_and_still_work_as_numbers_and_switches(files):
    template = "{{ vars.os }} {{ vars.n + number }} {{ vars.on }}{% if vars.debug %}!{% endif %}\n"
    node = rendered(files, template, "{os: 22.10, n: 1, on: true, debug: true}", debug="false")

    assert node.user_data(no_peers) == "22.10 2 true\n"
    assert not node.reads_peers


def test_a_template_sees_its_peers(files):
    node = rendered(files, "{{ nodes['app-2'].ip }} {{ groups.app | map(attribute='ip') | join }}")
    peers = {"nodes": {"app-2": {"ip": "b"}}, "groups": {"app": [{"ip": "a"}, {"ip": "b"}]}}

    assert node.reads_peers
    assert node.user_data(lambda: peers) == "b ab"


def test_identity_follows_only_what_the_template_uses(files):
    template = "{{ vars.db.port }} {{ vars.get('x', vars.y) }} {{ groups.app | length }}"

    def identity(vars, template=template):
        return rendered(files, template, vars).user_data_identity

    first = identity("{db: {port: 1, host: a}, y: 1, other: 1}")
    assert first == identity("{db: {port: 1, host: b}, y: 1, other: 2}")
    assert first != identity("{db: {port: 2, host: a}, y: 1, other: 1}")
    assert first != identity("{db: {port: 1, host: a}, y: 2, other: 1}")
    assert first != identity("{db: {port: 1, host: a}, y: 1, x: 1}")
    for whole in ("{{ vars | tojson }}", "{{ vars.items() | list }}", "{{ vars['a' ~ ''] }}"):
        assert identity("{a: 1}", whole) != identity("{a: 2}", whole)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ nodes['app-22'].ip }}", "Did you mean app-2?"),
        ("{{ nodes['app-' ~ (number + 1)].ip }}", "unknown app-3"),
        ("{{ load_balancers.gate.address }}", "unknown gate"),
        ("{{ flet }}", "Did you mean fleet?"),
        ("{{ zone }}", "not set"),
        ("a\n{% if %}", "line 2 of the template"),
        ("{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{{ ''.__class__.__mro__ }}", "not allowed"),
        ("{% include 'other' %}", "failed"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ 'x' * 60000 }}", "OpenStack takes 49,149"),
        ("{{ 'x' * 10**9 }}", "too much text"),
        ("{{ 9 ** (9 ** 9) }}", "too much text"),
        ("{{ 'x' | center(10**9) }}", "too much text"),
        ("{{ 'x'.ljust(10**9) }}", "too much text"),
        ("{{ '%999999999d' % 1 }}", "too much text"),
        ("{{ '{:999999999}'.format(1) }}", "too much text"),
        ("{{ [['x'*1000000]*1000]*1000 }}", "too much text"),
        ("{{ ([[1]*1000]*20000) | sum(start=[]) }}", "too much text"),
        ("{% macro f(a) %}{{ f([a, a]) }}{% endmacro %}{{ f(1) }}", "too much text"),
        ("{{ range(9999) | map('string') | join('x' * 99999) }}", "too much text"),
        ("{{ '%*d' % (10**9, 1) }}", "too much text"),
        ("{{ '{:{}}'.format(1, 10**9) }}", "too much text"),
        ("{{ ('{0}' * 9999).format('x' * 99999) }}", "too much text"),
        ("{{ ('a\\n' * 9999) | indent('x' * 99999) }}", "too much text"),
        ("{{ range(9999) | map('center', 999999) | first }}{{ 1 | round(-99999999) }}", "too much"),
        ("{% for a in range(999) %}{% set b = 'x' * 999999 %}{% endfor %}", "MiB of values"),
        ("{{ (nodes.values() | first).zone }}", "not set"),
        pytest.param("{{ 1 }}" * 9999, "too long", id="long"),
        ("{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('x') }}", "too much text"),
        (
            "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "work",
        ),
    ],
)
def test_a_bad_template_is_found_at_load(files, template, said):
    with pytest.raises(FleetError) as caught:
        rendered(files, template)

    (problem,) = caught.value.problems
    assert said in str(problem)
    assert problem.at.line == 5


@pytest.mark.parametrize(
    ("own", "default"),
    [("#cloud-config\nusers: [{name: zoë}]\n", []), ("#!/bin/sh\necho hi", ["default"])],
)
def test_ssh_keys_go_beside_the_users_own_data(files, own, default):
    files.write(own, "own")
    node = files.node(f"user_data: {{file: own}}, ssh_keys: {{ops: {KEY}}}")

    first, second, _hook = email.message_from_string(node.user_data(no_peers)).get_payload()

    assert first.get_payload(decode=True).decode() == own
    config = YAML(typ="safe").load(second.get_payload())
    assert config["users"] == [*default, {"name": "ops", "ssh_authorized_keys": [KEY]}]
    assert config["merge_how"].startswith("list(append)+dict(no_replace,recurse_list)")


def test_a_users_own_mime_message_is_nested_whole(files):
    own = (
        'Content-Type: multipart/mixed; boundary="b"\n\n--b\nContent-Type: text/x-sh\n\nls\n--b--\n'
    )
    files.write(own, "own")
    text = files.node(f"user_data: {{file: own}}, ssh_keys: {{ops: {KEY}}}").user_data(no_peers)

    kinds = [part.get_content_type() for part in email.message_from_string(text).walk()]
    assert kinds == [
        "multipart/mixed",
        "multipart/mixed",
        "text/x-sh",
        "text/cloud-config",
        "text/cloud-boothook",
    ]


def test_keys_change_the_identity_except_on_google_cloud(files):
    keys = f"ssh_keys: {{ops: {KEY}}}"

    config, _hook = email.message_from_string(
        files.node(keys, "aws").user_data(no_peers)
    ).get_payload()
    assert config.get_payload().startswith("#cloud-config\n")
    assert KEY in files.node(keys, "aws").user_data_identity
    assert files.node(keys, "gcp").user_data(no_peers) is None
    assert files.node(keys, "gcp").user_data_identity is None


def test_keys_are_not_mixed_into_user_data_that_is_not_for_cloud_init(files):
    problem = files.problem(f"nodes: {{a: {{user_data: <powershell>, ssh_keys: {{o: {KEY}}}}}}}")

    assert problem.summary == "ssh_keys cannot be added to this user data"
