"""`convert` finds the right number of servers, or says first that it may be wrong."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from fleetform.cli import main
from fleetform.loading import load
from fleetform.model.problems import FleetError
from fleetform.terraform.convert import convert

BASE = 'flavor = "s"\nimage = "i"\nnetwork = "n"\n'
RESOURCE = 'resource "openstack_compute_instance_v2"'
SERVER = 'flavor_name = "s"\nimage_name = "i"\nnetwork {\nname = "n"\n}'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.replace("RESOURCE", RESOURCE).replace("SERVER", SERVER))
    return path


def converted(text, cloud="openstack"):
    return convert(write("shop.tf", text), cloud)


def nodes(result):
    return {key: n.settings for key, n in load([write("fleet.yaml", result.text)]).nodes().items()}


def sizes(settings):
    return {name: volume.size for name, volume in settings.volumes.items()}


@pytest.mark.parametrize(
    ("values", "servers"),
    [
        ('agents = [{name = "pool", nodes_count = 5, flavor_name = "x"}]', {"pool": 5}),
        ('pools = [{name = "a", count = 2}, {name = "b", count = 0}]', {"a": 2, "b": 0}),
        (
            'compute_count = "2"\ncontroller_count = 3\nstorage_count = 3',
            {"compute": 2, "controller": 3, "storage": 3},
        ),
        ("number_of_pulsar_nodes = 4\nmasters = 1", {"pulsar": 4, "master": 1}),
        ('solr_count = 2\nsolr_flavor = "x"\ncpu_count = 8', {"solr": 2}),
        ('counts = {web = 2, db = 1}\nflavors = {db = "x"}', {"web": 2, "db": 1}),
        (
            'compute = {gpu = {nodes = ["g1", "g2"]}, idle = {nodes = [], flavor = "y"}}',
            {"gpu": 2, "idle": 0},
        ),
        ('groups = [{name = "db", flavor = "x", members = ["d1", "d2"]}]', {"db": 2}),
        ('worker_names = ["a", "b"]\ndns_servers = ["192.0.2.53"]', {"worker": 2}),
        ('nodes = {a = "192.0.2.1", b = "192.0.2.2"}', {"a": 1, "b": 1}),
    ],
)
def test_common_shapes_of_values_are_counted(values, servers):
    result = converted(BASE + values)

    assert (result.servers, result.doubts, result.todo) == (servers, [], [])
    assert len(nodes(result)) == sum(servers.values())


def test_settings_by_role_reach_their_groups():
    found = nodes(
        converted(
            BASE
            + """
            instances = {
              db  = {count = 2, tags = ["nfs"]}
              web = {count = 1, boot_disk = {image_name = "other", size = 30}}
            }
            flavors = {db = "large"}
            volumes = {
              db  = {data = {size = 50}}
              nfs = [{name = "home", size = 9}]
              web = {size = 7}
            }
            """
        )
    )

    assert (found["db-2"].flavor, sizes(found["db-2"])) == ("large", {"data": 50, "home": 9})
    web = found["web-1"]
    assert (web.flavor, web.image, web.boot_volume.size) == ("s", "other", 30)
    assert sizes(web) == {"data": 7}


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("pulsar_count = 3", "pulsar_count"),
        ("db_count = var.n", "db has count 0"),
        ("enable_bastion = true", "enable_bastion"),
        ('bastion_flavor = "x"', "bastion is taken for one server"),
        ("scaling = {max_size = 9}", "scaling"),
        ('db_ips = ["192.0.2.1"]', "db_ips"),
        ("volumes = {cache = {data = {size = 5}}}", "volumes.cache"),
        ('pools = [{flavor = "x", size = 3}]', "size"),
        ('servers = {a = {flavor = "x", workers = 4}}', "workers"),
        ("log_disk_gb = 5", "log_disk_gb"),
        ("extras = [{disk = 5}]", "extras"),
        ('variable "db_count" {}', "var.db_count"),
        ('resource "aws_autoscaling_group" "a" {}', "aws_autoscaling_group.a"),
        ('resource "openstack_blockstorage_volume_v3" "a" {}', "volume_v3.a"),
        ('module "search" {\nsource = "a/search/openstack"\n}', "module.search"),
        ('RESOURCE "all" {\ncount = length(data.a.b.c)\n}', "instance_v2.all"),
    ],
)
def test_what_may_change_servers_or_disks_is_said_first(more, reason):
    result = converted(f"{BASE}web_count = 2\n{more}")

    assert any(reason in doubt.summary for doubt in result.doubts)
    assert result.text.startswith("# This result may be wrong")


def test_the_command_opens_with_the_count_and_folds_noise(capsys):
    write("a.tfvars", BASE + 'web_count = 2\ndomain = "x"\nnb_users = 9\nntp_servers = ["t"]')
    write("b.tfvars", "web_count = 3\ndb_count = 1")
    write("c.tfvars", "pulsar_count = 3")

    assert main(["convert", "a.tfvars", "b.tfvars"]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "Found 4 servers: web 3, db 1.",
        "",
        "Also left out, naming no server or disk: domain, nb_users, ntp_servers.",
    ]
    assert main(["convert", "a.tfvars", "c.tfvars"]) == 0
    assert capsys.readouterr().err.startswith("This result may be wrong")


def test_a_folder_is_read_as_terraform_reads_it():
    write("infra/variables.tf", 'variable "workers" {\ndefault = 1\n}\nvariable "gb" {}')
    write("infra/terraform.tfvars", "workers = 2\ngb = 40")
    write(
        "infra/main.tf",
        """
        resource "openstack_networking_network_v2" "lan" {
          name = "inside"
        }
        resource "openstack_networking_port_v2" "worker" {
          count      = var.workers
          network_id = openstack_networking_network_v2.lan.id
        }
        RESOURCE "worker" {
          count       = var.workers
          name        = format("w%02d", count.index + 1)
          flavor_name = "s"
          block_device {
            source_type      = "image"
            destination_type = "volume"
            uuid             = "debian"
            volume_size      = 10
          }
          network {
            port = openstack_networking_port_v2.worker[count.index].id
          }
        }
        resource "openstack_blockstorage_volume_v3" "data" {
          count = var.workers
          size  = var.gb
        }
        resource "openstack_compute_volume_attach_v2" "data" {
          count       = var.workers
          instance_id = "${element(openstack_compute_instance_v2.worker.*.id, count.index)}"
          volume_id   = openstack_blockstorage_volume_v3.data[count.index].id
        }
        RESOURCE "login" {
          SERVER
        }
        resource "openstack_networking_floatingip_v2" "login" {
          pool = "public"
        }
        resource "openstack_compute_floatingip_associate_v2" "login" {
          instance_id = openstack_compute_instance_v2.login.id
          floating_ip = openstack_networking_floatingip_v2.login.address
        }
        """,
    )

    result = convert(Path("infra"))

    assert (result.servers, result.doubts) == ({"worker": 2, "login": 1}, [])
    found = nodes(result)
    worker = found["worker-2"]
    assert (worker.name, worker.image, worker.boot_volume.size) == ("w02", "debian", 10)
    assert (worker.nics[0].network, sizes(worker)) == ("inside", {"data": 40})
    assert (found["login"].floating_ip.network, worker.floating_ip) == ("public", None)

    write("infra/prod.tfvars", "workers = 5")
    assert [d.summary for d in convert(Path("infra")).doubts] == ["prod.tfvars is not read"]
    chosen = convert([Path("infra"), Path("infra/prod.tfvars")])
    assert (chosen.servers["worker"], chosen.doubts) == (5, [])
    alone = convert([Path("infra/terraform.tfvars")], "openstack")
    assert "main.tf is not read" in [doubt.summary for doubt in alone.doubts]


def test_local_modules_are_followed_with_their_defaults():
    write(
        "pool/main.tf",
        """
        variable "pool" {
          type = object({size = optional(number, 2), disks = optional(list(number), [])})
        }
        RESOURCE "this" {
          count = var.pool.size
          SERVER
          dynamic "block_device" {
            for_each = var.pool.disks
            content {
              source_type = "blank"
              volume_size = block_device.value
            }
          }
        }
        """,
    )
    write("old/main.tf", 'variable "count" {}\nRESOURCE "vm" {\ncount = "${var.count}"\nSERVER\n}')

    result = converted(
        """
        module "pools" {
          source   = "./pool"
          for_each = {web = {}, db = {size = 3, disks = [5]}}
          pool     = each.value
        }
        module "old" {
          source = "./old"
          count  = 2
        }
        """
    )

    assert (result.servers, result.doubts) == ({"db": 3, "web": 2, "old": 2}, [])
    assert sizes(nodes(result)["db-3"]) == {"volume-1": 5}


@pytest.mark.parametrize(
    ("cloud", "text", "public"),
    [
        (
            "aws",
            """resource "aws_instance" "db" {
              for_each      = toset(["a", "b", "a"])
              ami           = "ami-0a1b2c3d"
              instance_type = "t3.micro"
              subnet_id     = "subnet-0a1b2c3d"
              root_block_device { volume_size = 20 }
            }
            resource "aws_ebs_volume" "data" {
              for_each = aws_instance.db
              size     = 50
            }
            resource "aws_volume_attachment" "data" {
              for_each    = aws_instance.db
              instance_id = each.value.id
              volume_id   = aws_ebs_volume.data[each.key].id
            }""",
            False,
        ),
        (
            "gcp",
            """resource "google_compute_disk" "data" {
              for_each = toset(["a", "b"])
              size     = 50
            }
            resource "google_compute_instance" "db" {
              for_each     = google_compute_disk.data
              name         = each.key
              machine_type = "e2-small"
              zone         = "us-east1-b"
              boot_disk {
                initialize_params {
                  image = "debian-cloud/debian-12"
                  size  = 20
                }
              }
              attached_disk { source = each.value.self_link }
              network_interface {
                network = "default"
                access_config {}
              }
            }""",
            True,
        ),
    ],
    ids=["aws", "gcp"],
)
def test_resources_of_the_other_clouds_keep_their_disks(cloud, text, public):
    result = converted(text, None)

    assert (result.servers, result.notes) == ({"db": 2}, [])
    assert YAML(typ="safe").load(result.text)["cloud"] == cloud
    node = nodes(result)["b"]
    assert (node.boot_volume.size, sizes(node), bool(node.floating_ip)) == (
        20,
        {"data": 50},
        public,
    )


@pytest.mark.parametrize(
    ("expression", "count"),
    [
        ("local.on && !false ? 1 + 2 * 3 - 7 % 4 : 0", 4),
        ("length([for k, v in local.sizes : k if v > 1])", 2),
        ('length({for n in range(3) : "n${n}" => n})', 3),
        ("sum(values(merge(local.sizes, {a = 0})))", 5),
        ('lookup(local.sizes, "z", 2) + try(local.sizes.z, local.sizes["c"])', 5),
        ("length(flatten([[1, 2], concat([3], [4])]))", 4),
        ("max([{n = 1}, {n = 3}][*].n...)", 3),
        ('length(split(",", "a,b")) == 2 ? 2 : 9', 2),
        ("local.sizes != null || data.a.b.c ? 1 : 2", 1),
        ("try(data.a.b.c, 1)", None),
        ("length(flatten([data.a.b.c]))", None),
        ("local.loop", None),
        ("1 / 0", None),
        ("timestamp()", None),
    ],
)
def test_a_count_is_worked_out_or_doubted(expression, count):
    result = converted(
        "locals {\non = true\nsizes = {a = 1, b = 2, c = 3}\nloop = local.loop\n}\n"
        f'RESOURCE "web" {{\ncount = {expression}\nSERVER\n}}'
    )

    assert (result.servers, bool(result.doubts)) == ({"web": count or 0}, count is None)


def test_the_instance_module_repeats_with_for_each():
    result = converted(
        """
        locals {
          hosts = {mail = {size = "s"}, gate = {size = "m"}}
        }
        module "host" {
          source      = "atlet99/instance-module/openstack"
          for_each    = local.hosts
          name        = "${each.key}.example.org"
          flavor_name = each.value.size
          image_name  = "i"
          ports       = [{network_id = "n"}]
        }
        """
    )

    assert {node.name: node.flavor for node in nodes(result).values()} == {
        "gate.example.org": "m",
        "mail.example.org": "s",
    }
    assert not result.doubts


@pytest.mark.parametrize(
    "variable",
    ['variable "x" {\nsensitive = true\n}\nx = "hunter2"', 'locals {\ndb_password = "hunter2"\n}'],
)
def test_a_secret_is_not_copied_through_a_reference(variable):
    name = "var.x" if "sensitive" in variable else "local.db_password"
    uses = f'name = "a-${{{name}}}"\nkey_pair = {name}\nmetadata = {{a = upper({name})}}'

    result = converted(f'{variable}\nRESOURCE "web" {{\n{uses}\nSERVER\n}}')

    assert "hunter2" not in (result.text + str(result.notes)).lower()
    assert "key_pair: {env: KEY_PAIR}" in result.text


def test_values_may_come_as_yaml():
    text = "flavor: s\nimage: i\nnetwork: n\ncompute:\n  gpu:\n    nodes: [g1, g2]\n"

    result = convert(write("values.yml", text))

    assert result.servers == {"gpu": 2}
    with pytest.raises(FleetError, match="a fleet file already"):
        convert(write("fleet.txt", result.text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + 'RESOURCE "a" {\ncount = 0\nSERVER\n}', "No servers found"),
        ('RESOURCE "a" {\ncount = 1e9\n}', "Too many nodes"),
        ('RESOURCE "a" {\nSERVER\n}\n' * 2, "Repeated resource"),
        ('RESOURCE "a" {\ncount = ' + "1 + " * 2000 + "1\n}", "too deeply"),
    ],
    ids=["none", "many", "repeated", "long"],
)
def test_resources_that_give_no_fleet_are_refused(text, message):
    with pytest.raises(FleetError, match=message):
        converted(text)


def test_values_that_double_and_double_stay_unknown():
    doubling = "".join(f"a{n + 1} = [local.a{n}, local.a{n}]\n" for n in range(30))

    result = converted(f'locals {{\na0 = 1\n{doubling}}}\nRESOURCE "a" {{\ntags = local.a30\n}}')

    assert len(result.text) < 9999
