"""`was:` renames with nothing rebuilt."""

import pytest

from fleetform import FleetError
from tests.scenarios.test_consent import refused
from tests.scenarios.test_crashes import lasting, limp
from tests.scenarios.test_snapshots import listed, run

pytestmark = pytest.mark.direct

TEMPLATE = "#!/bin/sh\necho {{ node }} {{ group }} {{ groups.%s | length }}\n"


def declare(site, group="db", volume="data", nic="first", balancer="front", **was):
    """Declare a fleet with all that embeds a name. `was` has the earlier ones, by sort."""

    def line(sort):
        return {"was": was[f"old_{sort}"]} if f"old_{sort}" in was else {}

    backend = site.backend
    site.file |= {"id": f"id-{site.name}", "groups": {}}
    site.group(
        group,
        **line("group"),
        count=1,
        zone=backend.zones[0],
        nics=[backend.nics[0] | {"key": nic} | line("nic")],
        volumes={volume: {"size": 1, "mount": "/srv/data"} | line("volume")},
        floating_ip=backend.floating_ip,
        server_group=backend.server_group,
        allow=[{"port": 22, "from": ["192.0.2.0/24", group]}],
        user_data_template=TEMPLATE % group,
    )
    if backend.cloud == "gcp":  # There the instance's name is the host name, which must stay.
        site.group(group, name="{{ fleet }}-db-{{ number }}")
    entries = {
        "services": {"web": {"port": 80, "target_port": 8080, "targets": [group]}},
        "per_node": {"ssh": {"first_port": 2200, "target_port": 22, "targets": [group]}},
    }
    site.file["load_balancers"] = {balancer: backend.balancer | entries | line("balancer")}


NEW = {"group": "pg", "volume": "main", "nic": "eth", "balancer": "door"}
OLD = {"old_group": "db", "old_volume": "data", "old_nic": "first", "old_balancer": "front"}


def state(site):
    servers = sorted((server.id, lasting(server)) for server in site.servers().values())
    [balancer] = site.outputs()["load_balancers"].values()
    return servers, balancer["address"], site.backend.forwards(site.name), site.resource_counts()


def test_a_group_its_volume_nic_and_balancer_are_renamed_with_nothing_rebuilt(site):
    declare(site)
    site.converge()
    run(site, "snapshot", "db", name="a")
    before = state(site)

    declare(site, **NEW)
    assert "`was: db` on pg renames it" in " ".join(site.document()["notes"])
    declare(site, **NEW, **OLD)
    document = site.document()
    remade = {change["kind"] for change in document["changes"] if change["action"] != "update"}
    # Google Cloud knows a rule by its content.
    assert remade <= ({"firewall"} if site.backend.cloud == "gcp" else set())
    assert document["effect"] == ("interrupts" if site.backend.cloud == "gcp" else "none")
    site.converge(allow_destroy=False)

    assert list(site.servers()) == ["db-1" if site.backend.cloud == "gcp" else "pg-1"]
    assert state(site) == before
    assert list(listed(site)) == ["pg-1/main/a"]
    declare(site, **NEW)
    if site.backend.cloud == "aws":
        assert "may be dropped" in " ".join(document["notes"])
        assert site.changes() == {}
    else:
        assert "Keep `was`" in " ".join(document["notes"])
        refused(site, "`was: .*` must stay in the file")
    site.destroy()
    assert not site.resource_counts()


@pytest.mark.live_long
def test_a_node_moves_between_groups_and_what_is_retained_follows_its_group(site):
    site.group("db", count=3, volumes={"data": {"size": 1}}, name="{{ fleet }}-{{ number }}")
    site.converge()
    old = site.servers()
    site.group("db", count=2)
    site.converge()

    site.file["groups"] = {"pg": site.file["groups"]["db"] | {"was": "db", "count": 1}}
    moved = {"was": "db-2", "name": "{{ fleet }}-2", "volumes": {"data": {"size": 1}}}
    site.file["nodes"] = {"primary": moved}
    site.converge(max_effect="none")

    del site.file["groups"]["pg"]["was"], moved["was"]
    assert site.changes() == {}
    nodes = site.outputs()["nodes"]
    assert {key: (node["group"], node["instance_id"]) for key, node in nodes.items()} == {
        "pg-1": ("pg", old["1"].id),
        "primary": (None, old["2"].id),
    }
    [retained] = site.document()["retained"]
    assert (retained["address"], {retained["id"]}) == ("pg-3/volume/data", old["3"].volumes)


def test_a_rename_onto_what_the_cloud_has_or_of_the_fleet_itself_is_refused(site):
    site.file["id"] = f"id-{site.name}"
    site.group("db", count=1, volumes={"data": {"size": 1}, "logs": {"size": 1}})
    site.converge()

    site.group("db", volumes={"data": {"size": 1, "was": "logs"}})
    refused(site, "two resources into db-1/volume/data")

    site.group("db", volumes={"data": {"size": 1}})
    name, site.file["fleet"] = site.name, "other"
    try:
        with pytest.raises(FleetError, match=f"belongs to the fleet {name}"):
            site.plan()
        site.file["id"] = "another"
        assert site.plan().is_new
    finally:
        site.file |= {"fleet": name, "id": f"id-{name}"}


def test_runs_that_keep_dying_finish_a_rename_and_drop_a_rule_with_it(sandbox_site):
    site = sandbox_site
    declare(site)
    site.file["groups"]["db"]["allow"].append({"port": 23, "from": ["db"]})
    site.converge()
    before = state(site)

    declare(site, **NEW, **OLD)
    assert limp(site, allow_destroy=False) > 5

    assert state(site)[:3] == before[:3] and site.changes() == {}
    if site.backend.cloud == "aws":
        assert site.resource_counts()["rules"] == before[3]["rules"] - 1


def test_an_old_name_can_be_given_to_something_new(sandbox_site):
    """On AWS and Google Cloud, what was renamed keeps the name that it was made with."""
    site = sandbox_site
    declare(site)
    site.converge()
    declare(site, volume="main", old_volume="data")
    site.converge()
    declare(site, volume="main")
    # On Google Cloud the device keeps its name too, and a balancer's `was` must stay in the file.
    device = {"device": "other"} if site.backend.cloud == "gcp" else {}
    if not device:
        declare(site, volume="main", balancer="door", old_balancer="front")
        site.converge()
        declare(site, volume="main", balancer="door")
        site.file["load_balancers"]["front"] = site.file["load_balancers"]["door"]

    site.file["groups"]["db"]["volumes"]["data"] = {"size": 1} | device

    site.converge()
    site.destroy()
    assert not site.resource_counts()
