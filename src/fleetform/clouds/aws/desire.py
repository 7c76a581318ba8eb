"""From nodes to the resources that they need."""

from collections import Counter
from collections.abc import Iterator, Mapping
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

from fleetform.clouds.aws.catalog import settings_of
from fleetform.clouds.aws.desire_access import Access
from fleetform.clouds.aws.desire_balancers import Balancing
from fleetform.clouds.aws.elastic_ip import ElasticIp, borrow
from fleetform.clouds.aws.instance import Instance
from fleetform.clouds.aws.launch import root_of
from fleetform.clouds.aws.layout import Site, site_of
from fleetform.clouds.aws.nic import Nic
from fleetform.clouds.aws.placement import Placement
from fleetform.clouds.aws.settings import Volume as VolumeSettings
from fleetform.clouds.aws.volume import Volume
from fleetform.clouds.shared import basics, failed, machine_basics
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

DEVICES = [f"/dev/sd{letter}" for letter in ascii_lowercase[5:]]
SPREAD_LIMIT = 7


def desire(cloud: "Aws", nodes: Mapping[str, Node]) -> list[Resource]:
    problems: list[Problem] = []
    sites = {key: site_of(cloud, node) for key, node in nodes.items()}
    access = Access(cloud, nodes, sites)
    balancing = []
    for name in cloud.fleet.load_balancers:
        try:
            balancing.append(Balancing(cloud, name, sites, access))
        except FleetError as error:
            problems += error.problems
    balancers = [each.balancer for each in balancing]
    builders = [_Builder(cloud, node, sites[key], problems) for key, node in nodes.items()]

    network = [part for builder in builders for part in builder.network(access)]
    # What `user_data_template` may see of its peers exists before any node that reads it boots.
    known = tuple(part.address for part in (*network, *balancers))
    machines = [part for builder in builders for part in builder.machine(known)]
    groups = {
        part.server_group: Placement(address=part.server_group)
        for part in machines
        if isinstance(part, Instance) and isinstance(part.server_group, Address)
    }
    problems += _crowded(machines, nodes)
    if problems:
        raise FleetError(*problems)
    first = (*access.security_groups(), *groups.values(), *balancers)
    return [*first, *network, *machines, *(part for each in balancing for part in each.parts)]


def _crowded(resources: list[Resource], nodes: Mapping[str, Node]) -> Iterator[Problem]:
    spread: Counter[object] = Counter()
    for each in resources:
        if isinstance(each, Instance) and each.server_group and each.running:
            spread[each.server_group, each.zone] += 1
            if spread[each.server_group, each.zone] == SPREAD_LIMIT + 1:
                yield Problem(
                    f"Too many nodes to spread in {each.zone}",
                    f"A spread placement group takes {SPREAD_LIMIT} running instances in a zone.",
                    "Add zones to the group, or split it.",
                    nodes[each.address.node].locate("server_group"),
                )


class _Builder:
    def __init__(self, cloud: "Aws", node: Node, site: Site, problems: list[Problem]) -> None:
        self.cloud, self.catalog, self.problems = cloud, cloud.catalog, problems
        self.node, self.site, self.settings = node, site, settings_of(node)
        self.basics = basics(cloud.fleet, node)

    def at(self, kind: str, key: str = "") -> Address:
        return Address(self.node.key, kind, key)

    def network(self, access: Access) -> Iterator[Resource]:
        for index, nic in enumerate(self.settings.nics):
            yield Nic(
                address=self.at("nic", nic.key),
                subnet=self.site.subnets[nic.key],
                ip=nic.ip,
                name=nic.name or "",
                description=nic.description or "",
                security_groups=access.groups_of(self.node, index),
                hotplug=nic.hotplug,
                **self.basics,
            )
        if (public := self.settings.floating_ip) and not public.ephemeral:
            at = self.node.locate("floating_ip")
            yield ElasticIp(
                address=self.at("floating_ip"),
                ip=borrow(self.cloud, public.address, self.node.key, at)
                if public.address
                else None,
                allocated=None if public.address else True,
                borrowed=bool(public.address),
                nic=self.at("nic", public.nic),
                **self.basics,
            )

    def machine(self, known: tuple[Address, ...]) -> Iterator[Resource]:
        node, settings = self.node, self.settings
        devices, volumes = self._devices(), dict[Ref, str]()
        for name, volume in settings.volumes.items():
            ref: Ref = self._borrowed(name, volume.id) if volume.id else self.at("volume", name)
            volumes[ref] = devices[name]
            if isinstance(ref, Address):
                yield Volume(
                    address=ref,
                    zone=self.site.zone,
                    device=devices[name],
                    keep=True,
                    protect=settings.protect,
                    **_ebs(volume),
                    **self.basics,
                )
        profile, public = settings.iam_instance_profile or "", settings.floating_ip
        key_pair, flavor = settings.key_pair, self.catalog.flavor(node)
        self._check_nics(flavor)
        common = machine_basics(node)
        common["zone"] = self.site.zone or None
        yield Instance(
            address=self.at("server"),
            # An Elastic IP cannot be associated while the instance is pending.
            after=known if node.reads_peers else (self.at("floating_ip"),) if public else (),
            flavor=flavor,
            vcpus=self.catalog.vcpus(flavor.id),
            image=self._image(),
            key_pair=self.catalog.key_pairs.find(key_pair, node, "key_pair") if key_pair else "",
            user_data=node.user_data_identity,
            nics=tuple(self.at("nic", nic.key) for nic in settings.nics if not nic.hotplug),
            hot_nics=frozenset(self.at("nic", nic.key) for nic in settings.nics if nic.hotplug),
            volumes=volumes,
            metadata=settings.metadata,
            power_state=settings.power_state,
            running=settings.power_state == "running",
            instance_profile=profile.rpartition("/")[2],
            profile_arn=profile if profile.startswith("arn:") else "",
            ephemeral_ip=bool(public and public.ephemeral),
            server_group=self._placement(),
            spot=settings.spot,
            spot_flavor=settings.flavor if settings.spot else None,
            imds_tokens=settings.imds.tokens,
            imds_hop_limit=settings.imds.hop_limit,
            **_ebs(settings.boot_volume, "root_"),
            **common,
        )

    def _image(self) -> Lookup:
        image, size = (
            self.catalog.image(self.node),
            getattr(self.settings.boot_volume, "size", None),
        )
        least = root_of(self.catalog.images.get(image.id, {})).get("VolumeSize", 0)
        if size and size < least:
            cause, fix = f"{image} needs {least} GiB.", f"Set size to {least} or more."
            at = self.node.locate("boot_volume", "size")
            return failed(image.name, "The boot volume is too small", cause, fix, at)
        return image

    def _check_nics(self, flavor: Lookup) -> None:
        network = self.catalog.flavors.get(flavor.id, {}).get("NetworkInfo", {})
        if (wanted := len(self.settings.nics)) > (
            most := network.get("MaximumNetworkInterfaces", 99)
        ):
            cause = f"The file gives {wanted}, and {flavor} takes {most}."
            fix = "Drop one, or choose a larger instance type."
            self.problems.append(Problem("Too many NICs", cause, fix, self.node.locate("nics")))

    def _placement(self) -> Address | str:
        server = self.cloud.live.get(self.at("server"))
        if server and "server_group" in self.settings.ignore_changes:
            held: Address | str = server.resource.server_group
            return held
        if not (policy := self.settings.server_group):
            return ""
        if policy.per == "group" and self.node.group:
            return Address("", "server_group", self.node.group)
        return self.at("server_group")

    def _borrowed(self, name: str, id_: str) -> Lookup:
        doc, at = self.catalog.volumes.get(id_), self.node.locate("volumes", name, "id")
        if doc is None:
            cause = "The account has no such volume in this region."
            return failed(id_, f"Unknown volume {id_}", cause, "Check the id and the region.", at)
        if id_ in self.cloud.addresses:
            cause = f"It is {self.cloud.addresses[id_]}, which the fleet made and may delete."
            fix = "Remove its fleetform: tags first, to make it your own."
            return failed(id_, f"Cannot borrow the volume {id_}", cause, fix, at)
        if self.site.zone and doc["AvailabilityZone"] != self.site.zone:
            cause = f"It is in {doc['AvailabilityZone']}, and the node in {self.site.zone}."
            return failed(id_, f"Cannot attach {id_}", cause, "Put the node in that zone.", at)
        return Lookup(id_, id_)

    def _devices(self) -> dict[str, str]:
        """A volume keeps the device that it has had, whatever volumes come and go around it."""
        server, volumes = self.cloud.live.get(self.at("server")), self.settings.volumes
        attached = server.resource.volumes if server else {}
        devices = {name: volume.device for name, volume in volumes.items() if volume.device}
        for name, volume in volumes.items():
            own = self.cloud.live.get(self.at("volume", name))
            had = attached.get(Lookup(volume.id) if volume.id else self.at("volume", name))
            if not had and own and own.mark.notes.get("device") not in attached.values():
                had = own.mark.notes.get("device")
            if had and had not in devices.values():
                devices.setdefault(name, had)
        free = (name for name in DEVICES if name not in (*devices.values(), *attached.values()))
        for name in volumes:
            if name not in devices:
                devices[name] = next(free, "")
            if not devices[name]:
                cause = f"{DEVICES[0]} to {DEVICES[-1]} are taken."
                at = self.node.locate("volumes", name)
                self.problems.append(Problem("No device is free", cause, "Give it a device.", at))
        return devices


def _ebs(volume: VolumeSettings | None, prefix: str = "") -> dict[str, Any]:
    values = {name: getattr(volume, name, None) for name in ("size", "type", "iops", "throughput")}
    # An account may encrypt every volume, so `false` cannot insist.
    values["encrypted"] = getattr(volume, "encrypted", None) or None
    return {prefix + name: value for name, value in values.items()}
