"""EC2's instances, with their interfaces, volumes and Elastic IPs."""

import re
from collections.abc import Mapping

from fleetform.spec.tree import Item
from fleetform.terraform.convert.links import (
    Arguments,
    Resource,
    as_map,
    decoded,
    is_false,
    is_set,
    is_true,
    linked,
    listed,
    literal,
    sources,
)
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Nic, Server, Settings, read_key_pair

_INTERFACE = "aws_network_interface"
_FILTERS = {"name": "name", "image-id": "id", "owner-id": "owner", "owner-alias": "owner"}
# A fleet takes the newest image that is available and suits the instance type.
_IMPLIED_FILTERS = ("virtualization-type", "architecture", "root-device-type", "state")
# The AMIs behind Amazon's public parameters.
_PARAMETERS = {
    r"al2023-ami-kernel-(?:default|6\.1)-(\w+)": r"al2023-ami-2023.*-kernel-6.1-\1",
    r"(amzn2-ami-(?:kernel-5\.10-)?hvm)-(\w+-(?:gp2|ebs))": r"\1-2.0.*-\2",
}


def read(server: Server, graph: Graph, provider: Mapping[str, Item]) -> None:
    given, settings = server.resource, server.settings
    given.take_if(monitoring="false", tenancy="default", spot_type="one-time")
    given.take_if(user_data_replace_on_change="true", wait_for_fulfillment="true")
    settings |= given.take_all(
        "region",
        flavor="instance_type",
        zone="availability_zone",
        termination_protection="disable_api_termination",
    )
    settings["image"] = _image(given.take("ami"), graph)
    settings["user_data"] = decoded(given.take("user_data", "user_data_base64"))
    settings["iam_instance_profile"] = graph.name_of(given.take("iam_instance_profile"))
    settings["server_group"] = graph.find(given.peek("placement_group"), "aws_placement_group")
    imds = given.block("metadata_options")
    imds.take_if(http_endpoint="enabled", instance_metadata_tags="disabled")
    settings["imds"] = imds.take_all(tokens="http_tokens", hop_limit="http_put_response_hop_limit")
    _read_tags(server, graph, provider)
    _read_spot(server)
    read_key_pair(server, given.take("key_name"), "aws_key_pair", graph)
    _read_disks(server, graph)
    _read_nics(server, graph)


def _image(reference: Item, graph: Graph) -> Item | Settings:
    found = [each for each in sources(reference) if each.is_data]
    if len(found) != 1:
        return reference
    if found[0].kind == "aws_ssm_parameter":
        name = literal(found[0].name).removeprefix("/aws/service/ami-amazon-linux-latest/")
        for pattern, names in _PARAMETERS.items():
            if match := re.fullmatch(pattern, name):
                return {"name": match.expand(names), "owner": "amazon"}
    return (
        _looked_up_image(graph.carry(found[0]), graph) if found[0].kind == "aws_ami" else reference
    )


def _looked_up_image(ami: Resource, graph: Graph) -> Item | Settings:
    image: Settings = {}
    ami.take("most_recent")
    for each in ami.blocks("filter"):
        name, values = literal(each.peek("name")), listed(each.peek("values"))
        if name in _FILTERS and len(values) == 1:
            image[_FILTERS[name]] = values[0]
        elif name not in _IMPLIED_FILTERS:
            continue
        each.take("name", "values")
    if owners := listed(ami.peek("owners")):
        image["owner"] = owners[0]
    if len(owners) == 1:
        ami.take("owners")
    if "name" not in image and (pattern := _wildcards(literal(ami.peek("name_regex")))):
        ami.take("name_regex")
        image["name"] = pattern
    if "id" in image:
        return {"id": image["id"]}
    if "name" not in image:  # Without all of its other filters, any name would be too many.
        image["name"] = graph.stand_in(ami.title, ami.label, ami.at) if any(ami.left()) else "*"
    return image


def _wildcards(expression: str) -> str:
    """Return a regular expression as EC2's pattern, if it needs no more than `*` and `?`."""
    if not re.fullmatch(r"\^?([\w /-]|\\[./-]|\.\*?)+\$?", expression):
        return ""
    meanings = {".*": "*", ".": "?"}
    middle = re.sub(r"\\.|\.\*?", lambda f: meanings.get(f[0], f[0][1:]), expression.strip("^$"))
    start, end = "*" * (expression[0] != "^"), "*" * (expression[-1] != "$")
    return re.sub(r"\*+", "*", start + middle + end)


def _read_tags(server: Server, graph: Graph, provider: Mapping[str, Item]) -> None:
    given = server.resource
    shared = as_map(provider.get("default_tags", given.peek())).get("tags")
    tags: Settings = {}
    for path, each in (("the provider's default_tags", shared), ("tags", given.take_map("tags"))):
        tags |= each.map
        if is_set(each) and not each.map:
            graph.notes.unread_argument(given.title, path, given.at)
    server.settings |= {"name": tags.pop("Name", None), "metadata": tags}


def _read_spot(server: Server) -> None:
    given = server.resource
    market = given.block("instance_market_options")
    options = market.block("spot_options")
    options.take_if(spot_instance_type="one-time", instance_interruption_behavior="terminate")
    market.take_if(market_type="spot")
    is_spot = market.peek("market_type").text == "spot" or bool(market.blocks("spot_options"))
    if is_spot or given.kind == "aws_spot_instance_request":
        prices = (given.take("spot_price"), options.take("max_price"))
        limits = (each for each in prices if each.origin or literal(each).strip("0."))
        server.settings |= {"spot": True, "spot_max_price": next(limits, None)}


def _read_disks(server: Server, graph: Graph) -> None:
    given = server.resource
    root = given.block("root_block_device")
    root.take_if(delete_on_termination="true")
    server.settings["boot_volume"] = _volume(root)
    for device in given.blocks("ebs_block_device"):
        device.take_if(delete_on_termination="false")
        server.add_volume("", _data_volume(device) | device.take_all(device="device_name"))
    for link in graph.attached_to(given, "aws_volume_attachment", "instance_id"):
        volume, place = link.take("volume_id"), link.take_all(device="device_name")
        server.attach(graph.find(volume, "aws_ebs_volume"), volume, place, graph, _data_volume)


def _volume(disk: Arguments) -> Settings:
    return disk.take_all(
        "iops throughput encrypted",
        size="volume_size size",
        type="volume_type type",
        kms_key="kms_key_id",
    )


def _data_volume(disk: Arguments) -> Settings:
    disk.take("availability_zone")  # A volume is in its node's zone.
    return _volume(disk) | disk.take_all(snapshot="snapshot_id")


def _read_nics(server: Server, graph: Graph) -> None:
    given = server.resource
    blocks = [*given.blocks("primary_network_interface"), *given.blocks("network_interface")]
    hot = graph.attached_to(given, "aws_network_interface_attachment", "instance_id")
    if not is_set(given.peek("primary_network_interface", "network_interface")):
        server.nics.append(_nic(given))
    for block in sorted((*blocks, *hot), key=lambda each: literal(each.take("device_index"))):
        if interface := graph.find(block.peek("network_interface_id"), _INTERFACE):
            block.take("network_interface_id")
            server.nics.append(nic := _nic(graph.carry(interface)))
            nic.settings |= interface.take_all("description")
            nic.settings |= {"hotplug": True} if block in hot else {}
            _read_address(server, interface, "network_interface network_interface_id", graph)
    _read_address(server, given, "instance instance_id", graph)
    public = given.peek("associate_public_ip_address")
    if is_true(public):
        server.settings.setdefault("floating_ip", "ephemeral")
    elif is_false(public):
        server.settings["auto_public_ip"] = False
    if not public.origin:
        given.take("associate_public_ip_address")


def _nic(given: Resource) -> Nic:
    settings = given.take_all("source_dest_check", ip="private_ip")
    if len(addresses := listed(given.peek("private_ips"))) == 1:
        given.take("private_ips")
        settings["ip"] = addresses[0]
    groups = [
        g for key in ("vpc_security_group_ids", "security_groups") for g in listed(given.take(key))
    ]
    return Nic(settings, Item(None, given.at), given.take("subnet_id"), groups)


def _read_address(server: Server, owner: Resource, keys: str, graph: Graph) -> None:
    nic = {"nic": len(server.nics) - 1} if owner.kind == _INTERFACE and server.nics[1:] else {}
    for link in graph.pointing_at(owner, "aws_eip aws_eip_association", keys):
        reference = link.peek("allocation_id", "public_ip")
        address = link if link.kind == "aws_eip" else linked(reference)
        if address and not address.is_data:
            public: Settings = nic
            graph.carry(address).take("vpc", "domain")
        else:
            public = nic | {
                "address": address.peek("public_ip") if address else link.peek("public_ip")
            }
        if "floating_ip" not in server.settings and all(map(_is_given, public.values())):
            graph.carry(link).take(*keys.split(), "allocation_id", "public_ip")
            server.settings["floating_ip"] = public or True


def _is_given(value: object) -> bool:
    return not isinstance(value, Item) or bool(literal(value))
