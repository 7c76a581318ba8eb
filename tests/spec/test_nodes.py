import pytest

from fleetform.loading import load
from fleetform.spec.report import Report


def zones(fleet, placed={}):  # noqa: B006
    return {key: node.zone for key, node in fleet.nodes(placed).items()}


def test_every_example_loads(example):
    fleet = load([example])

    assert all(node.settings.nics[0].key for node in fleet.nodes().values())
    assert fleet.nodes()


def test_numbers_skip_the_retired_and_come_in_natural_order(files):
    fleet = files.load("groups: {app: {count: 3, first_number: 8, retired: [9, app-11]}}")

    assert [(n.key, n.number, n.name) for n in fleet.nodes().values()] == [
        ("app-8", 8, "demo-app-8"),
        ("app-10", 10, "demo-app-10"),
        ("app-12", 12, "demo-app-12"),
    ]
    assert fleet.groups["app"].retired == ("app-9", "app-11")


def test_listed_and_named_nodes_have_no_number(files):
    fleet = files.load("groups: {db: {names: [pear, apple]}}\nnodes:\n  web:\n")

    assert [(n.key, n.group, n.number) for n in fleet.nodes().values()] == [
        ("apple", "db", None),
        ("pear", "db", None),
        ("web", None, None),
    ]
    assert fleet.groups["db"].count == 2


def test_maps_merge_lists_replace_and_null_clears(files):
    fleet = files.load("""
        groups:
          app:
            count: 2
            key_pair: ops
            tags: [a, b]
            metadata: {env: prod, tier: web}
            nodes:
              2: {instance_type: large, key_pair: null, tags: [c], metadata: {tier: null, x: y}}
              7: {flavor: scaled-away}
    """)
    first, second = (node.settings for node in fleet.nodes().values())

    assert (first.flavor, first.key_pair, first.tags) == ("small", "ops", ("a", "b"))
    assert (second.flavor, second.key_pair, second.tags) == ("large", None, ("c",))
    assert second.metadata == {"env": "prod", "x": "y"}


def test_a_setting_is_located_in_the_layer_that_set_it(files):
    fleet = files.load("""
        groups:
          app:
            count: 2
            nodes:
              2: {nics: [{network: b, ip: 10.0.0.5}]}
    """)
    node = fleet.nodes()["app-2"]

    assert str(node.locate("nics", 0, "ip")) == "fleet.yaml:8:35"
    assert node.locate("flavor").line == 3
    assert str(node.locate("key_pair")) == "fleet.yaml:5:3"
    assert str(fleet.locate("groups", "app", "count")) == "fleet.yaml:6:12"


def test_a_later_file_overrides_adds_and_removes(files):
    base = files.fleet("groups: {app: {count: 1}, db: {count: 1}}\nnodes: {old: {}}")
    prod = files.write(
        """
        defaults: {machine_type: large, user_data: {file: boot.sh}}
        groups: {app: {count: 2}, db: null}
        nodes: {old: null, new: {}}
        """,
        "prod/prod.yaml",
    )
    files.write("#!/bin/sh\n", "prod/boot.sh")

    nodes = load([base, prod]).nodes()

    assert list(nodes) == ["app-1", "app-2", "new"]
    assert (nodes["new"].settings.flavor, nodes["new"].user_data(dict)) == ("large", "#!/bin/sh\n")


def test_a_reference_replaces_another_and_the_replaced_one_is_never_read(files):
    base = files.fleet("nodes: {web: {admin_pass: {env: FLEETFORM_NOT_SET}}}")
    over = files.write("nodes: {web: {admin_pass: {file: pass.txt}}}", "over.yaml")
    files.write("hunter22\n", "pass.txt")

    fleet = load([base, over])

    assert fleet.nodes()["web"].settings.admin_pass == "hunter22"
    assert fleet.secrets == {"hunter22"}


def test_a_map_whose_only_key_is_env_is_still_a_map(files, monkeypatch):
    monkeypatch.setenv("STAGE", "{{ test }}")
    fleet = files.load("""
        vars: {env: prod}
        groups: {metadata: {count: 1, metadata: {env: "{{ vars.env }}"}}}
        nodes: {web: {metadata: {env: {env: STAGE}}}}
    """)

    assert [n.settings.metadata for n in fleet.nodes().values()] == [
        {"env": "prod"},
        {"env": "{{ test }}"},
    ]


def test_placed_nodes_stay_and_a_new_one_takes_the_emptiest_zone(files):
    before = zones(files.load("groups: {app: {count: 4, zones: [a, b]}}"))
    after = zones(files.load("groups: {app: {count: 5, zones: [c, a, b]}}"), before)

    assert list(before.values()) == ["a", "b", "a", "b"]
    assert after == {**before, "app-5": "c"}


def test_a_node_leaves_a_zone_that_is_no_longer_listed_and_a_pinned_one_counts(files):
    fleet = files.load("groups: {app: {count: 3, zones: [a, b], nodes: {3: {zone: a}}}}")

    placed = {"app-1": "gone", "app-2": "a", "app-3": "b"}
    assert zones(fleet, placed) == {"app-1": "b", "app-2": "a", "app-3": "a"}


def test_nodes_are_reused_when_placement_changes_nothing(files):
    fleet = files.load("groups: {app: {count: 2, zones: [a, b]}, db: {count: 1}}")

    assert fleet.nodes({"app-1": "a", "db-1": "z"}) is fleet.nodes()
    assert fleet.nodes({"app-1": "b"})["db-1"] is fleet.nodes()["db-1"]


def test_zone_maps_follow_the_node_and_the_nic_key_does_not(files):
    fleet = files.load("""
        groups:
          app:
            count: 2
            zones: [a, b]
            nics: [{subnet: {a: left, b: right}, name: "{{ network }}-{{ zone }}"}]
            boot_volume: {zone: {a: fast, b: slow}}
    """)
    first, second = (node.settings for node in fleet.nodes().values())

    assert (first.nics[0].subnet, first.nics[0].name) == ("left", "left-a")
    assert (second.nics[0].subnet, second.boot_volume.zone) == ("right", "slow")
    assert first.nics[0].key == second.nics[0].key


def test_security_groups_go_to_each_nic_that_can_take_them_and_names_none(files):
    node = files.node("""security_groups: [ops], nic_defaults: {description: ours}, nics: [
        {network: a}, {network: b, security_groups: web}, {network: c, security_groups: []},
        {network: d, port_security: false}, {network: e, no_fixed_ip: true}]""")

    assert [nic.security_groups for nic in node.settings.nics] == [("ops",), ("web",), (), (), ()]
    assert {nic.description for nic in node.settings.nics} == {"ours"}


def test_what_is_unset_is_left_to_the_cloud(files):
    settings = files.node("boot_volume: {}").settings

    assert (settings.config_drive, settings.boot_volume.type) == (None, None)
    assert (settings.nics[0].port_security, settings.nics[0].security_groups) == (None, None)
    assert (settings.boot_volume.size, settings.boot_volume.delete_on_termination) == (20, True)


def test_a_fixed_ip_without_a_subnet_takes_the_nics(files):
    node = files.node("nics: [{subnet: s, fixed_ips: [10.0.0.5, {subnet: v6}]}]")

    entries = node.settings.nics[0].fixed_ips
    assert [(entry.subnet, entry.ip) for entry in entries] == [("s", "10.0.0.5"), ("v6", None)]


@pytest.mark.parametrize("nic", ["b", "web-back", "1"])
def test_a_floating_ip_finds_its_nic_by_key_name_or_position(files, nic):
    fleet = files.load(f"""
        groups:
          app:
            names: [web]
            floating_ip: public
            nics: [{{network: a}}, {{network: b, name: "{{{{ node }}}}-back"}}]
            nodes: {{web: {{floating_ip: {{nic: {nic}}}}}}}
    """)

    floating = fleet.nodes()["web"].settings.floating_ip
    assert (floating.network, floating.nic) == ("public", "b")


def test_shorthands_reach_drivers_in_long_form(files):
    aws = files.node(
        "ami: {name: ubuntu-*, owner: 099720109477}, floating_ip: true,"
        " server_group: anti-affinity, power_state: SHUTOFF,"
        " allow: [{port: 80-90, from: [10.0.0.1, web]}]",
        "aws",
    ).settings

    assert (aws.image.name, aws.image.owner) == ("ubuntu-*", "099720109477")
    assert (aws.floating_ip.ephemeral, aws.floating_ip.nic) == (False, "private")
    assert (aws.server_group.policy, aws.power_state) == ("spread", "stopped")
    rule = aws.allow[0]
    assert (rule.port, rule.cidrs, rule.names) == ((80, 90), ("10.0.0.1/32",), ("web",))
    assert files.node("floating_ip: false").settings.floating_ip is None


def test_rollouts_merge_over_the_defaults(files):
    base = files.fleet("groups: {app: {count: 1, rollout: {batch: 2}}}\nnodes: {web: {}}")
    over = files.write("defaults: {rollout: {ready: {tcp: 22}, timeout: 1m30s}}", "over.yaml")

    app, web = (node.rollout for node in load([base, over]).nodes().values())

    assert (app.batch, app.ready.tcp, app.timeout) == (2, 22, 90)
    assert (web.batch, web.ready.tcp) == (1, 22)
    assert files.node("rollout: {ready: ./check}").rollout.ready == "./check"


def test_a_large_group_is_checked_once_and_shares_its_settings(files, monkeypatch):
    checks, validate = [], Report.validate
    monkeypatch.setattr(Report, "validate", lambda *a: checks.append(a) or validate(*a))

    nodes = files.load("groups: {app: {count: 10000}}").nodes()

    assert (len(nodes), len(checks)) == (10000, 3)
    assert nodes["app-1"].settings.nics is nodes["app-10000"].settings.nics


def test_free_form_options_get_their_types_and_text_options_do_not(files):
    fleet = files.load("""
        nodes:
          web:
            scheduler_hints: {query: [">=", $free_ram_mb, 1024], additional_properties: {n: 2}}
            nics:
              - network: a
                binding: {profile: {trusted: true, slot: "1", bus: 010}}
                allowed_address_pairs: [10.0.0.9, {ip: 10.1.0.0/16, mac: FA-16-3E-00-00-01}]
                extra_dhcp_options: [{name: mtu, value: 1400}]
    """)
    settings = fleet.nodes()["web"].settings
    nic = settings.nics[0]

    assert settings.scheduler_hints.query == (">=", "$free_ram_mb", "1024")
    assert settings.scheduler_hints.additional_properties == {"n": 2}
    assert nic.binding.profile == {"trusted": True, "slot": "1", "bus": "010"}
    assert [(pair.ip, pair.mac) for pair in nic.allowed_address_pairs] == [
        ("10.0.0.9", None),
        ("10.1.0.0/16", "fa:16:3e:00:00:01"),
    ]
    assert (nic.extra_dhcp_options[0].value, nic.extra_dhcp_options[0].ip_version) == ("1400", 4)
