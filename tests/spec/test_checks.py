import pytest


@pytest.mark.parametrize(
    ("rollout", "said"),
    [
        ("ready: {http: 'http://{nod}/'}", "Did you mean node?"),
        ("ready: [{tcp: 22}, {tcp: 22, cloud_init: true}]", "Unclear ready check"),
        ("ready: [{tcp: 22}, {cloudinit: true}]", "Did you mean cloud_init?"),
        ("ready: {cloud_init: false}", "Unclear ready check"),
        ("ready: {tcp: 22, user: me}", "user goes with ssh"),
        ("before: {ssh: ls, user: -oX}", "Invalid user"),
        ("before: {user: me}", "Missing ssh"),
    ],
)
def test_a_bad_gate_is_refused_before_any_node_goes_down(files, rollout, said):
    problem = files.problem(f"groups:\n  a:\n    count: 1\n    rollout:\n      {rollout}\n")

    assert said in str(problem)
    assert problem.at.line == 8
