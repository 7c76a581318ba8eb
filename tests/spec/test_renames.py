import pytest

from fleetform.model.address import Address


@pytest.mark.parametrize(
    ("body", "summary"),
    [
        ("groups: {a: {count: 1}, b: {count: 1, was: a}}", "The group b cannot have been a"),
        ("groups: {a: {count: 1, was: a}}", "The group a cannot have been a"),
        ("groups: {a: {count: 2}}\nnodes: {b: {was: a-2}}", "The node b cannot have been a-2"),
        ("nodes: {a: {was: c}, b: {was: c}}", "The node b cannot have been c"),
        (
            "groups: {a: {count: 2, volumes: {x: {size: 1}, z: {size: 1, was: x}}}}",
            "The volume z cannot have been x",
        ),
        (
            "nodes: {a: {nics: [{network: x}, {network: z, was: x}]}}",
            "The NIC z cannot have been x",
        ),
    ],
)
def test_a_was_that_clashes_is_refused(files, body, summary):
    assert files.problem(body + "\n").summary == summary


def test_was_leads_from_each_earlier_address_to_todays(files):
    renames = files.load("""
        groups:
          pg: {count: 2, was: db, nodes: {2: {was: solo}}, volumes: {main: {size: 1, was: data}}}
        nodes: {db-9: {}}
    """).renames

    for old, new in {
        ("db-1", "volume", "data@old-abc"): ("pg-1", "volume", "main@old-abc"),
        ("solo", "snapshot", "data/data"): ("pg-2", "snapshot", "main/data"),
        ("db-7", "server", ""): ("pg-7", "server", ""),
        ("db-9", "server", ""): ("db-9", "server", ""),
        ("", "security_group", "db/members"): ("", "security_group", "pg/members"),
        ("", "security_group", "members/db@vpc"): ("", "security_group", "members/pg@vpc"),
        ("", "security_group", "balancer/db@vpc"): ("", "security_group", "balancer/db@vpc"),
        ("", "load_balancer", "db"): ("", "load_balancer", "db"),
    }.items():
        assert renames.address(Address(*old)) == new
