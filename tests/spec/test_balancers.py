from itertools import islice

import pytest

SSH = "targets: [app], target_port: 22"


def body(entries, count=3):
    return (
        f"groups: {{app: {{count: {count}}}}}\nnodes: {{web: {{}}}}\n"
        f"load_balancers: {{gate: {{subnet: private, {entries}}}}}"
    )


def test_a_range_ends_at_the_next_and_skips_services_and_pins(files):
    fleet = files.load(
        body(f"""allow: [10.0.0.0/8],
          per_node: {{a: {{{SSH}, first_port: 79, ports: {{app-1: 82}}, idle_timeout: 1h}},
                      b: {{{SSH}, first_port: 85, allow: 192.0.2.1}}}},
          services: {{web: {{targets: [app, web], port: 80, health: {{tcp: 81}}}}}}""")
    )
    gate = fleet.load_balancers["gate"]
    web = gate.services["web"]

    assert list(gate.open_ports("a")) == [79, 81, 83, 84]
    assert list(islice(gate.open_ports("b"), 2)) == [85, 86]
    assert [e.allow for e in gate.per_node.values()] == [("10.0.0.0/8",), ("192.0.2.1/32",)]
    assert (web.target_port, web.health.tcp, web.health.port) == (80, True, 81)
    assert gate.per_node["a"].idle_timeout == 3600
    assert fleet.targets(web.targets) == ["app-1", "app-2", "app-3", "web"]


@pytest.mark.parametrize(
    ("per_node", "said"),
    [
        ("a: {targets: [wep], first_port: 1, target_port: 22}", "Did you mean web?"),
        ("a: {SSH, first_port: 10, last_port: 11}", "3 nodes need a port, and 10-11 has 2 free"),
        ("a: {SSH, first_port: 65534}", "exhausted"),
        ("a: {SSH, first_port: 10}, b: {SSH, first_port: 12}", "exhausted"),
        ("a: {SSH, first_port: 10, last_port: 20}, b: {SSH, first_port: 20}", "overlap"),
        ("a: {SSH, first_port: 10}, b: {SSH, first_port: 10}", "overlap"),
        ("a: {SSH, first_port: 10, last_port: 9}", "empty"),
        ("a: {SSH, first_port: 10, ports: {app-1: 5, app-2: 5}}", "Port 5 is used twice"),
        ("a: {SSH, first_port: 10, ports: {app-1: 30}}, b: {SSH, first_port: 20}", "another range"),
        ("a: {SSH, first_port: 10, ports: {web: 30}}", "Cannot pin web"),
        ("a: {SSH, first_port: 10, nic: privat}", "Did you mean private?"),
    ],
)
def test_bad_ports_and_targets_are_refused(files, per_node, said):
    assert said in str(files.problem(body(f"per_node: {{{per_node.replace('SSH', SSH)}}}")))


def test_aws_takes_fifty_listeners_and_says_how_to_split_more(files):
    entries = f"per_node: {{ssh: {{{SSH}, first_port: 2200}}}}"

    assert files.load(body(entries, 50), "aws").load_balancers["gate"].subnets == ("private",)
    assert "Split it into 2 balancers" in files.problem(body(entries, 51), "aws").fix


@pytest.mark.parametrize(
    ("balancer", "said"),
    [
        ("network: prod", "has no subnet"),
        ("floating_ip: true", "has no subnet"),
        ("subnet: a, services: {s: {targets: web, port: 1, idle_timeout: 59s}}", "60s to 100m"),
        (
            "subnet: a, services: {s: {targets: web, port: 1, idle_timeout: 1h, protocol: udp}}",
            "for tcp only",
        ),
    ],
)
def test_what_no_aws_balancer_can_do_is_refused_without_a_cloud(files, balancer, said):
    text = f"nodes: {{web: {{}}}}\nload_balancers: {{gate: {{{balancer}}}}}"
    assert said in str(files.problem(text, "aws"))
