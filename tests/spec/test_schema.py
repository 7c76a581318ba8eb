import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from fleetform.clouds import PROVIDERS
from fleetform.spec.schema import json_schema


@pytest.fixture(scope="module")
def schema():
    return json_schema(list(PROVIDERS.values()))


def accepts(schema, text):
    return Draft202012Validator(schema).is_valid(YAML(typ="safe").load(text))


def test_it_is_a_valid_schema_in_which_every_setting_is_described(schema):
    Draft202012Validator.check_schema(schema)

    for name, definition in {"top": schema, **schema["$defs"]}.items():
        for form in definition.get("anyOf", [definition]) if not name.endswith("File") else ():
            for key, field in form.get("properties", {}).items():
                assert field.get("description") or "/properties/" in field["$ref"], (name, key)


def test_it_accepts_the_examples(schema, example):
    assert accepts(schema, example.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "groups: {app: {count: '3'}, db: null}",
        "{cloud: AWS, defaults: {ami: {name: a, owner: 1}, instance_type: x, floating_ip: true}}",
        "{cloud: aws, defaults: {nics: [{subnet: {a: b}}], server_group: anti-affinity}}",
        "{cloud: openstack, defaults: {flavor: 3, user_data: {file: a}, key_pair: null, tags: a}}",
        "{cloud: openstack, nodes: {a: {allow: [{port: 1-2, from: a}], power_state: stopped}}}",
        "groups: {a: {retired: [2], nodes: {'1': {flavor: {env: F}}}, rollout: {ready: {tcp: 1}}}}",
        "load_balancers: {a: {subnet: [a, b], services: {s: {health: {tcp: 81}}}}}",
        "groups: {a: {count: '{{ vars.n }}', protect: '{{ vars.p }}', nics: '{{ vars.nics }}'}}",
        "{cloud: aws, defaults: {boot_volume: '{{ vars.b }}', power_state: '{{ vars.state }}'}}",
        "{cloud: gcp, defaults: {allow: {ssh: {port: 22, from: a}, http: null}}}",
    ],
)
def test_it_accepts_what_people_type(schema, text):
    assert accepts(schema, text)


@pytest.mark.parametrize(
    "text",
    [
        "grups: {}",
        "defaults: {flavr: a}",
        "cloud: azure",
        "{cloud: gcp, defaults: {key_pair: a}}",
        "{cloud: aws, nodes: {a: {count: 2}}}",
        "{cloud: aws, groups: {a: {count: many}}}",
        "{cloud: openstack, defaults: {nics: [{netwrok: a}]}}",
        "{cloud: aws, defaults: {allow: {ssh: {prot: 22}}}}",
    ],
)
def test_it_refuses_mistakes(schema, text):
    assert not accepts(schema, text)
