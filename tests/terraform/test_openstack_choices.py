"""`newest_image`, and flavors of balancers and retired ones: applied, exported and adopted."""

import json

import pytest
from ruamel.yaml import YAML

from fleetform import FleetError
from fleetform.sandbox.openstack import glance, seed


def publish(site, year, **fields):
    with site.sandbox.app.stocking() as cloud:
        image = {"name": "golden", "status": "active", "created_at": f"{year}-01-01T00:00:00Z"}
        formats = {"disk_format": "raw", "container_format": "bare", "size": 4096}
        return glance.add_image(cloud, image | formats | fields)["id"]


def test_new_nodes_take_the_newest_image_of_a_name(desk_on):
    desk = desk_on("openstack")
    site, sdk = desk.site, desk.backend.sdk
    _, newest, _ = publish(site, 2020), publish(site, 2022), publish(site, 2021)
    publish(site, 2023, status="queued")
    site.group("app", count=1, image="golden")
    with pytest.raises(FleetError, match="Ambiguous image golden"):
        site.plan()

    site.group("app", newest_image=True)
    site.load()
    desk.run("export", "offline", "--offline")
    assert "most_recent = true" in (desk.folder / "offline" / "main.tf").read_text()
    site.apply()
    assert sdk.compute.get_server(site.servers()["app-1"].id).image.id == newest

    newer = publish(site, 2024)
    site.group("db", count=1, image="golden", newest_image=True, boot_volume={"size": 1})
    assert not [address for address in site.changes() if address.startswith("app-1/")]
    site.apply()
    (root,) = sdk.block_storage.volumes()
    assert root.volume_image_metadata["image_id"] == newer
    desk.export()
    assert newest in desk.exported() and newer in desk.exported()
    assert "openstack_images_image_v2" not in desk.exported()


def test_a_balancer_has_its_flavor_through_export_and_adopt(desk_on):
    desk = desk_on("openstack")
    site, octavia = desk.site, desk.backend.sdk.load_balancer
    site.group("app", count=1)
    web = {"targets": ["app"], "port": 80}
    gate = {"network": "private", "flavor": "ha", "services": {"web": web}}
    site.file["load_balancers"] = {"gate": gate}
    assert "Cannot export the balancer flavor ha" in desk.export("--offline", status=1).said
    site.apply()
    (balancer,), (flavor,) = octavia.load_balancers(), octavia.flavors()
    assert balancer.flavor_id == flavor.id
    desk.export()
    assert f'"{flavor.id}"' in (desk.folder / "out" / "main.tf").read_text()

    with site.sandbox.app.stocking() as cloud:
        seed.balancer_flavor(cloud, "retired")
        for name in "ha", "retired":
            cloud.save("balancer_flavor", cloud.named("balancer_flavor", name) | {"enabled": False})
    assert site.changes() == {}
    gate["flavor"] = "retired"
    with pytest.raises(FleetError, match="Balancer flavor retired is disabled"):
        site.plan()
    gate["flavor"] = "small"
    assert site.changes()["load_balancer/gate"] == "replace"

    desk.run("release", "--yes")
    site.path.unlink()
    imports = json.loads((desk.folder / "out" / "fleetform-pins.json").read_text())["imports"]
    resources = [
        {
            "mode": "managed",
            "type": to.split(".")[0],
            "name": to.split(".")[1].partition("[")[0],
            "instances": [{"attributes": {"id": id_.rpartition("/")[2]}}],
        }
        for to, id_ in imports.items()
    ]
    (desk.folder / "state.json").write_text(json.dumps({"version": 4, "resources": resources}))
    desk.run("adopt", "state.json", "--name", "shop", "--yes")
    assert YAML(typ="safe").load(site.path)["load_balancers"]["gate"]["flavor"] == "ha"


def test_an_export_with_a_retired_flavor_asks_for_a_provider_that_can_read_it(desk_on):
    desk = desk_on("openstack")
    site, versions = desk.site, desk.folder / "out" / "versions.tf"
    site.group("app", count=1)
    site.apply()
    desk.export()
    assert '">= 1.31"' in versions.read_text()

    site.stocks = False
    with site.sandbox.app.stocking() as cloud:
        cloud.remove("flavor", cloud.named("flavor", site.backend.flavors[0]))

    for flags in (), ("--offline",):
        desk.export(*flags)
        assert '">= 1.48"' in versions.read_text()
