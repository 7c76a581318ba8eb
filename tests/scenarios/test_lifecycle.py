"""A fleet's life, on every sandbox and on real OpenStack."""

from pathlib import Path

import pytest

import fleetform

EXAMPLES = Path(__file__).parents[2] / "examples"


def touched(site):
    return {change.address.node for change in site.plan().changes}


def test_a_fleet_grows_shrinks_heals_and_goes(site):
    backend = site.backend
    site.group("app", count=3, metadata={"role": "web"}, volumes={"data": {"size": 10}})
    site.group("app", zones=list(backend.zones), nodes={"2": {"floating_ip": backend.floating_ip}})
    assert site.plan().is_new
    assert not site.resource_counts(), "a plan writes nothing"

    site.converge()
    first = site.servers()
    assert [first[f"app-{n}"].zone for n in (1, 2, 3)] == [*backend.zones, backend.zones[0]]
    assert all(server.running and len(server.volumes) == 1 for server in first.values())
    assert len(first["app-2"].floating_ips) == 1
    for node, output in site.outputs()["nodes"].items():
        assert output["instance_id"] == first[node].id
        assert tuple(output["private_ips"]) == first[node].ips
        assert tuple(output["floating_ips"]) == first[node].floating_ips

    site.group("app", count=4)
    assert touched(site) == {"app-4"}
    site.converge()
    grown = site.servers()
    assert grown == first | {"app-4": grown["app-4"]}

    site.group("app", count=3, retired=[2])
    assert touched(site) == {"app-2"}
    site.converge()
    assert site.servers() == {node: grown[node] for node in ("app-1", "app-3", "app-4")}
    assert {found.id for found in site.plan().retained} == first["app-2"].volumes

    backend.delete_server(grown["app-1"])
    backend.stop_server(grown["app-3"])
    backend.set_metadata(grown["app-4"], "role", "edited")
    backend.set_metadata(grown["app-4"], "backup", "nightly")
    site.converge()
    healed = site.servers()
    assert healed["app-1"].id != grown["app-1"].id
    assert healed["app-1"].zone == grown["app-1"].zone
    assert healed["app-1"].ips == grown["app-1"].ips
    assert healed["app-1"].volumes == grown["app-1"].volumes
    assert healed["app-3"] == grown["app-3"]
    assert healed["app-4"].metadata == grown["app-4"].metadata | {"backup": "nightly"}

    site.destroy()
    assert not site.resource_counts()


def test_a_data_volume_outlives_its_node_and_returns_to_it(sandbox_site):
    site = sandbox_site
    site.group("db", count=2, zones=list(site.backend.zones), volumes={"data": {"size": 10}})
    site.converge()
    before = site.servers()["db-2"]

    site.apply(destroy=True)
    assert site.servers() == {}
    assert [str(found.address) for found in site.plan(destroy=True).retained] == [
        "db-1/volume/data",
        "db-2/volume/data",
    ]

    site.group("db", count=1, retired=[1])
    site.converge()
    after = site.servers()["db-2"]
    assert (after.zone, after.volumes) == (before.zone, before.volumes)


def test_only_the_keys_that_we_added_go_when_the_file_drops_them(sandbox_site):
    site = sandbox_site
    site.group("app", count=1, metadata={"team": "red", "tier": "web"})
    site.converge()
    site.backend.set_metadata(site.servers()["app-1"], "backup", "nightly")
    assert site.changes() == {}

    site.group("app", metadata={"team": "blue"})
    site.converge()

    metadata = site.servers()["app-1"].metadata
    assert (metadata["team"], metadata["backup"], "tier" in metadata) == ("blue", "nightly", False)


def test_a_new_zone_in_the_list_moves_nobody(sandbox_site):
    site, (a, b) = sandbox_site, sandbox_site.backend.zones
    site.group("app", count=2, zones=[a])
    site.converge()

    site.group("app", count=3, zones=[b, a])
    assert touched(site) == {"app-3"}
    site.converge()

    assert {node: s.zone for node, s in site.servers().items()} == {
        "app-1": a,
        "app-2": a,
        "app-3": b,
    }


def test_a_new_name_rebuilds_nothing(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    site.converge()
    before = site.servers()["app-1"]

    site.group("app", name="{{ fleet }}-web{{ number }}")
    site.converge()

    assert [server.id for server in site.servers().values()] == [before.id]


def test_ignored_changes_leave_a_node_alone_but_shape_new_ones(sandbox_site):
    site, backend = sandbox_site, sandbox_site.backend
    site.group(
        "app", count=1, user_data="#!/bin/sh\n", ignore_changes=["flavor", "user_data", "image"]
    )
    site.converge()

    site.group(
        "app",
        count=2,
        flavor=backend.flavors[1],
        image=backend.images[1],
        user_data="#!/bin/bash\n",
    )
    assert touched(site) == {"app-2"}
    site.converge()

    assert [site.servers()[node].flavor for node in ("app-1", "app-2")] == list(backend.flavors)


def test_a_change_among_its_peers_never_replaces_a_node(sandbox_site):
    site = sandbox_site
    template = "#!/bin/sh\n{% for peer in groups.db %}join {{ peer.ip }}\n{% endfor %}"
    site.group("db", count=2, user_data_template=template)
    site.name_subnets()
    site.converge()

    site.group("db", count=3)
    assert touched(site) == {"db-3"}


def test_emptying_a_group_leaves_the_sources_of_its_rules_alone(sandbox_site):
    site = sandbox_site
    site.group("app", count=1, allow=[{"port": 80, "from": ["db"]}])
    site.group("db", count=1)
    site.converge()

    site.group("app", count=0)

    assert touched(site) - {""} == {"app-1"}


class Example:
    """An example file, run as it is."""

    def __init__(self, site, name):
        site.backend.skip_if_lacking((EXAMPLES / name).read_text())
        self.fleet, self.backend = fleetform.load([EXAMPLES / name]), site.backend
        if site.sandbox:
            site.sandbox.stock(self.fleet)

    def run(self, **intent):
        url = self.backend.sandbox and self.backend.sandbox.url
        with fleetform.Connection(
            self.fleet, sandbox=url, timing=self.backend.timing
        ) as connection:
            outcome = connection.apply(connection.plan(**intent), allow_destroy=True)
            assert outcome.ok, outcome.failed
            self.backend.await_listings()
            assert connection.plan(**intent).is_empty
            return connection.outputs()["nodes"]

    def __enter__(self):
        return self.run()

    def __exit__(self, *_):
        self.run(destroy=True, delete_data=True)
        assert not +self.backend.resource_counts(self.fleet.name)


@pytest.fixture
def example(openstack_site, monkeypatch):
    monkeypatch.setenv("OS_CLOUD", "lab")
    return lambda name: Example(openstack_site, name)


def test_the_multi_nic_example_is_one_server_for_each_name(example, openstack_site):
    sdk = openstack_site.backend.sdk
    with example("multi-nic.yaml"):
        (server,) = sdk.compute.servers(name="test-jammy2")
        nics = [
            (network, address["addr"], address["OS-EXT-IPS-MAC:mac_addr"])
            for network, addresses in sdk.compute.get_server(server.id).addresses.items()
            for address in addresses
        ]
        assert server.name == "test-jammy2.mydomain.com"
        assert nics == [
            ("mgmt", "10.0.101.10", "00:00:00:00:00:02"),
            ("be", "10.0.102.10", "00:00:00:00:00:03"),
        ]
        (group,) = (g for g in sdk.compute.server_groups() if server.id in g.member_ids)
        policy = group.policy or group.policies[0]  # Nova has the first from 2.64 on.
        assert (policy, group.member_ids) == ("anti-affinity", [server.id])


def test_the_volume_backed_example_has_all_its_parts(example, openstack_site):
    sdk = openstack_site.backend.sdk
    with example("volume-backed.yaml") as nodes:
        server = sdk.compute.get_server(nodes["instance"]["instance_id"])
        ports = {port.name: port for port in sdk.network.ports(device_id=server.id)}
        volumes = [sdk.block_storage.get_volume(each["id"]) for each in server.attached_volumes]
        (floating,) = sdk.network.ips(port_id=ports["web_port"].id)

        assert sorted(ports) == ["admin_port", "db_port", "web_port"]
        assert {(v.size, v.volume_type, v.is_bootable) for v in volumes} == {
            (20, "ceph-ssd", True),
            (50, "ceph-hdd", False),
        }
        assert nodes["instance"]["floating_ips"] == [floating.floating_ip_address]
        assert (server.metadata["role"], server.tags, server.key_name) == (
            "web",
            ["shop"],
            "my_key_pair",
        )
        assert server.has_config_drive


@pytest.mark.parametrize(
    ("cloud", "name", "count"),
    [
        ("openstack", "ssh-gateway.yaml", 5),
        ("aws", "kubernetes.yaml", 4),
        ("gcp", "multi-zone.yaml", 6),
    ],
)
def test_the_other_examples_run_as_they_are(site_on, cloud, name, count):
    example = Example(site_on(cloud), name)
    with example as nodes:
        servers = example.backend.servers(example.fleet.name)
        assert len(servers) == count
        assert {node["instance_id"] for node in nodes.values()} == {s.id for s in servers.values()}
