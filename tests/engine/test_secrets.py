"""A secret is known by where it came from, and so is the value that it replaces."""

import json
from dataclasses import replace

import pytest

from fleetform.engine.observe import earlier_secrets
from fleetform.engine.owner import Owner
from fleetform.engine.plan.document import document
from fleetform.model.problems import FleetError
from tests.engine.values import fleet_of, observed, plan

SECRET = "p@ss w0rd/9"
FROM_ENV = {"pw": {"env": "PW"}}


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("PW", SECRET)


def fleet_with(**settings):
    return fleet_of(vars={**FROM_ENV, "tier": "web"}, nodes={"db": settings})


def applied(fleet):
    owner = Owner("demo", secrets=fleet.secrets)
    return {a: replace(o, mark=owner.mark(o.resource)) for a, o in observed(fleet).items()}


def fields(fleet, have=()):
    made = plan(fleet, have)
    fleet.secrets.earlier |= earlier_secrets(made.seen, made.seen.observed)
    changes = document(made, fleet.redact)["changes"]
    return {f["name"]: (f["old"], f["new"]) for change in changes for f in change["fields"]}


@pytest.mark.parametrize(
    "template",
    [
        "{{ vars.pw | urlencode }}",
        "db://{{ node }}:{{ vars.pw | reverse }}@host",
        "{{ vars.pw | length }}",
        "x{{ vars.pw[:2] }}y",
        "{{ vars['p' ~ 'w'] | upper }}",
        "{{ vars | tojson | upper }}",
        "{% set a = vars.pw %}{% set b = a | upper %}{{ b }}",
        "{% set a %}{{ vars.pw }}{% endset %}{{ a | upper }}",
        "{% for c in vars.pw %}{{ c }}.{% endfor %}",
        "{% for n in [1, 2] %}{{ vars.pw[n:] }}{% endfor %}",
        "{% if node == 'x' %}{% elif vars.pw[0] == 'p' %}it is p{% endif %}",
        "{% if vars.pw[0] == 'p' %}{% set a = 'it is p' %}{% endif %}{{ a }}",
        "{% filter upper %}{{ vars.pw }}{% endfilter %}",
        "{% with a = vars.pw %}{{ a | upper }}{% endwith %}",
        "{% macro m() %}{{ vars.pw }}{% endmacro %}{{ m() | upper }}",
        "{% set ns = namespace() %}{% set ns.a = vars.pw %}{{ ns.a | upper }}",
    ],
)
def test_what_a_template_computes_from_a_secret_is_hidden_and_sent_as_it_is(template):
    metadata = {"made": template, "tier": "{{ vars.tier | upper }}"}
    fleet = fleet_with(metadata=metadata)
    public = fleet_of(vars={"pw": SECRET, "tier": "web"}, nodes={"db": {"metadata": metadata}})
    sent = fleet.nodes()["db"].settings.metadata

    assert sent == public.nodes()["db"].settings.metadata
    assert fields(fleet)["metadata.made"] == (None, "(hidden)")
    assert fields(fleet)["metadata.tier"] == (None, "WEB")
    assert fields(public)["metadata.made"] == (None, sent["made"])


def test_only_the_secret_part_of_a_text_is_hidden():
    fleet = fleet_with(metadata={"url": "db://{{ node }}:{{ vars.pw | urlencode }}@host"})

    assert fleet.redact(fleet.nodes()["db"].settings.metadata["url"]) == "db://db:(hidden)@host"
    assert fleet.redact("refused p%40ss%20w0rd/9.") == "refused (hidden)."


@pytest.mark.parametrize(
    "settings",
    [
        {"metadata": {"a": "{{ vars[vars.pw | upper] }}"}},
        {"metadata": {"a": "{{ '{:d}'.format(1).index(vars.pw) }}{{ [].index(vars.pw | upper) }}"}},
        {"user_data_template": "{{ [].index(vars.pw | upper) }}"},
        {"nics": [{"network": "net", "dns_name": "{{ vars.pw | upper }}"}]},
    ],
)
def test_an_error_quotes_nothing_computed_from_a_secret(settings):
    with pytest.raises(FleetError) as caught:
        fleet_with(**settings)

    assert "w0rd" not in str(caught.value).lower()


def test_a_typo_beside_a_secret_is_still_named():
    with pytest.raises(FleetError, match="unknown teir"):
        fleet_with(metadata={"a": "{{ vars.pw | upper }}{{ vars.teir }}"})


def test_each_line_of_a_secret_and_what_user_data_makes_of_it_are_hidden(monkeypatch):
    monkeypatch.setenv("PW", "first line\n  second/line\nthird")
    fleet = fleet_with(user_data_template="#!/bin/sh\nlogin {{ vars.pw | urlencode }}")

    assert (
        fleet.redact("exited with 1: second/line | third") == "exited with 1: (hidden) | (hidden)"
    )
    assert fleet.redact("+ login first%20line%0A%20%20second/line%0Athird") == "+ login (hidden)"


def test_a_secret_that_became_a_literal_is_hidden_by_its_mark(monkeypatch):
    before = {"name": {"env": "PW"}, "metadata": {"a": "{{ vars.pw | upper }}", "tier": "web"}}
    have = applied(fleet_with(**before))
    monkeypatch.delenv("PW")
    after = fleet_of(nodes={"db": {"metadata": {"a": "plain", "tier": "api"}}})

    assert fields(after, have) == {
        "name": ("(hidden)", "demo-db"),
        "metadata.a": ("(hidden)", "plain"),
        "metadata.tier": ("web", "api"),
    }
    assert "w0rd" not in json.dumps(dict(have["db/server"].mark.notes)).lower()


def test_the_note_of_secrets_changes_only_with_a_field():
    fleet = fleet_with(metadata={"a": {"env": "PW"}})
    owner = Owner("demo", secrets=fleet.secrets)
    unnoted, noted = observed(fleet)["db/server"], applied(fleet)["db/server"]
    resized = replace(unnoted.resource, flavor="large")
    literal = replace(unnoted.resource, metadata={"a": "plain"})
    held = replace(literal, flavor="large", ignored=frozenset({"metadata"}))

    assert plan(fleet, observed(fleet)).is_empty and plan(fleet, applied(fleet)).is_empty
    assert "secrets" not in unnoted.mark.notes
    assert owner.mark(resized, unnoted).notes["secrets"] == noted.mark.notes["secrets"]
    assert "secrets" not in owner.mark(literal, noted).notes
    for mark in owner.interim_mark(literal, noted), owner.mark(held, noted):
        assert mark.notes["secrets"] == noted.mark.notes["secrets"]


def test_without_that_note_the_file_and_the_environment_tell(monkeypatch):
    have = observed(fleet_with(metadata={"a": {"env": "PW"}}))
    literal = fleet_of(nodes={"db": {"metadata": {"a": "plain"}}})
    assert fields(literal, have) == {"metadata.a": ("(hidden)", "plain")}

    monkeypatch.setenv("PW", "rotated-value")
    rotated = fleet_with(metadata={"a": {"env": "PW"}})
    assert fields(rotated, have) == {"metadata.a": ("(hidden)", "(hidden)")}
    assert rotated.redact(SECRET) == "(hidden)"


def test_an_empty_variable_is_named_in_errors(monkeypatch):
    assert plan(fleet_with()).notes == ()
    monkeypatch.setenv("PW", "")

    with pytest.raises(FleetError, match="PW is empty"):
        fleet_with(user_data={"env": "PW"})
    with pytest.raises(FleetError, match="PW is empty"):
        fleet_with(image={"env": "PW", "optional": True})
