"""Translates a node into its interfaces, Elastic IP, volumes and instance."""

from collections.abc import Iterator
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from fleetform.clouds import passthrough
from fleetform.clouds.aws.build.firewall import Access
from fleetform.clouds.aws.build.sites import Site
from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.kinds.floating_ip import ElasticIp, borrow
from fleetform.clouds.aws.kinds.nic import Nic
from fleetform.clouds.aws.kinds.security_group import has_rules
from fleetform.clouds.aws.kinds.server.instance import Instance
from fleetform.clouds.aws.kinds.server.launch import image_devices, root_of, slot
from fleetform.clouds.aws.kinds.volume import USUAL_TYPE, Volume
from fleetform.clouds.aws.settings import Volume as VolumeSettings
from fleetform.clouds.aws.settings import settings_of
from fleetform.clouds.shared import basics, failed, machine_basics, nic_basics
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node

DEVICES = [f"/dev/sd{letter}" for letter in ascii_lowercase[5:]]


class NodeBuilder:
    def __init__(
        self, seen: AwsObservation, node: Node, site: Site, problems: list[Problem]
    ) -> None:
        self.seen, self.catalog, self.problems = seen, seen.catalog, problems
        self.node, self.site, self.settings = node, site, settings_of(node)
        self.basics = basics(seen.fleet, node)

    def at(self, kind: str, key: str = "") -> Address:
        return Address(self.node.key, kind, key)

    def network(self, access: Access) -> Iterator[Resource]:
        for index, nic in enumerate(self.settings.nics):
            fields = nic_basics(self.seen, self.node)
            found = self.seen.live.get(self.at("nic", nic.key))
            subnet = self.site.subnets[nic.key]
            if found and self.site.zone not in ("", found.raw["AvailabilityZone"]):
                fields["ignored"] -= {"nics"}  # An interface has to follow its node's zone.
                if subnet.problem:  # Its name must not pass for the subnet in the old zone.
                    subnet = replace(subnet, name=f"{subnet} in {self.site.zone}")
            groups = access.groups_of(self.node, index)
            names_groups = (nic.security_groups, self.settings.security_groups) != (None, None)
            yield Nic(
                address=self.at("nic", nic.key),
                subnet=subnet,
                ip=nic.ip,
                name=nic.name or "",
                description=nic.description or "",
                security_groups=groups,
                may_keep_default=has_rules(groups) and not (names_groups or subnet.own),
                hotplug=nic.hotplug,
                tags=self.settings.metadata,
                **passthrough.from_settings(Nic, nic, "nics"),
                **fields,
            )
        if (public := self.settings.floating_ip) and not public.ephemeral:
            at = self.node.locate("floating_ip")
            yield ElasticIp(
                address=self.at("floating_ip"),
                ip=borrow(self.seen, public.address, self.node.key, at) if public.address else None,
                allocated=None if public.address else True,
                borrowed=bool(public.address),
                nic=self.at("nic", public.nic),
                tags=self.settings.metadata,
                **self.basics,
            )

    def machine(self) -> Iterator[Resource]:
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
                    # An account may encrypt every volume, so `false` cannot insist.
                    encrypted=bool(volume.encrypted or volume.kms_key) or None,
                    snapshot=self.catalog.snapshot(
                        volume.snapshot, volume.size, node.locate("volumes", name, "snapshot")
                    )
                    if volume.snapshot
                    else None,
                    encrypts=volume.encrypted is not False,
                    usual_type=self._usual_type(ref),
                    initialization_rate=volume.initialization_rate,
                    tags=settings.metadata,
                    **passthrough.from_settings(Volume, volume, "volumes"),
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
            after=(self.at("floating_ip"),) if public else (),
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
            spot_max_price=f"{settings.spot_max_price:f}".rstrip("0").rstrip(".")
            if settings.spot_max_price
            else "",
            auto_public_ip=None if settings.auto_public_ip else False,
            subnet=self.site.subnets[settings.nics[0].key],
            nic_order=tuple(self.at("nic", nic.key) for nic in settings.nics),
            encrypts=not settings.boot_volume or settings.boot_volume.encrypted is not False,
            **_root(settings.boot_volume),
            **passthrough.from_settings(Instance, settings),
            **common,
        )

    def _usual_type(self, volume: Address) -> str:
        """A restored volume stays gp2, as a large one is faster than gp3's baseline."""
        found = self.seen.live.get(volume)
        return "gp2" if found and found.resource.type == "gp2" else USUAL_TYPE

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
        if self.seen.topology.keeps(self.node, "server_group"):
            held: Address | str = self.seen.live[self.at("server")].resource.server_group
            return held
        return self.seen.topology.placement(self.node) or ""

    def _borrowed(self, name: str, id_: str) -> Lookup:
        doc, at = self.catalog.volumes.get(id_), self.node.locate("volumes", name, "id")
        if doc is None:
            cause = "The account has no such volume in this region."
            return failed(id_, f"Unknown volume {id_}", cause, "Check the id and the region.", at)
        if own := self.seen.listing.address(id_):
            cause = f"It is {own}, which the fleet made and may delete."
            fix = "Remove its fleetform: tags first, to make it your own."
            return failed(id_, f"Cannot borrow the volume {id_}", cause, fix, at)
        if self.site.zone and doc.get("AvailabilityZone", self.site.zone) != self.site.zone:
            cause = f"It is in {doc['AvailabilityZone']}, and the node in {self.site.zone}."
            return failed(id_, f"Cannot attach {id_}", cause, "Put the node in that zone.", at)
        return Lookup(id_, id_)

    def _devices(self) -> dict[str, str]:
        """A volume keeps the device that it has had, whatever volumes come and go around it."""
        server, volumes = self.seen.live.get(self.at("server")), self.settings.volumes
        attached = server.resource.volumes if server else {}
        devices = {name: volume.device for name, volume in volumes.items() if volume.device}
        for name, volume in volumes.items():
            own = self.seen.live.get(self.at("volume", name))
            had = attached.get(Lookup(volume.id) if volume.id else self.at("volume", name))
            if not had and own and own.mark.notes.get("device") not in attached.values():
                had = own.mark.notes.get("device")
            if had and had not in devices.values():
                devices.setdefault(name, had)
        mapped = image_devices(self.catalog.images.get(self.catalog.image(self.node).id, {}))
        taken = set(map(slot, (*devices.values(), *attached.values(), *mapped)))
        free = (name for name in DEVICES if slot(name) not in taken)
        for name in volumes:
            if name not in devices:
                devices[name] = next(free, "")
            if not devices[name]:
                cause = f"{DEVICES[0]} to {DEVICES[-1]} are taken."
                at = self.node.locate("volumes", name)
                self.problems.append(
                    Problem("No device name is free", cause, "Set `device` on the volume.", at)
                )
        return devices


def _root(volume: VolumeSettings | None) -> dict[str, Any]:
    names = ("size", "type", "iops", "throughput", "encrypted", "kms_key")
    values = {f"root_{name}": getattr(volume, name, None) or None for name in names}
    return values | ({"root_encrypted": True} if values["root_kms_key"] else {})
