"""A CI system gives a secret that it does not have as an empty variable."""

import pytest


@pytest.mark.parametrize("value", ["", " \n"])
@pytest.mark.parametrize(
    "body",
    [
        "vars: {pw: {env: PW}}\nnodes: {a: {}}",
        "nodes: {a: {user_data: {env: PW}}}",
        "nodes: {a: {metadata: {k: {env: PW, optional: false}}}}",
    ],
)
def test_an_empty_variable_is_refused(files, monkeypatch, body, value):
    monkeypatch.setenv("PW", value)

    problem = files.problem(body)

    assert problem.summary == "PW is empty" and "optional: true" in problem.fix


@pytest.mark.parametrize(("value", "read"), [(None, ""), ("", ""), ("hunter2", "hunter2")])
def test_an_optional_variable_may_be_empty_or_unset(files, monkeypatch, value, read):
    monkeypatch.delenv("PW", raising=False) if value is None else monkeypatch.setenv("PW", value)

    fleet = files.load("nodes: {a: {metadata: {k: {optional: true, env: PW}}}}")

    assert fleet.nodes()["a"].settings.metadata == {"k": read}
    assert not fleet.notes and "hunter2" not in fleet.redact(read)


def test_optional_takes_a_switch_and_is_a_plain_key_in_a_map_of_the_users(files, monkeypatch):
    monkeypatch.setenv("PW", "x")

    problem = files.problem("nodes: {a: {user_data: {env: PW, optional: maybe}}}")
    node = files.node("metadata: {env: prod, optional: true}")

    assert problem.summary == "Invalid optional"
    assert node.settings.metadata == {"env": "prod", "optional": "true"}
