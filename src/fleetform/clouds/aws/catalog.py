"""What the fleet uses and does not own, read in bulk and then looked up without requests."""

from collections import defaultdict
from collections.abc import Iterable
from typing import cast

from fleetform.clouds.aws.api import Api, Doc
from fleetform.clouds.aws.settings import Image, Settings
from fleetform.clouds.aws.tags import split, tags_of
from fleetform.clouds.shared import Index, failed, together
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import Location, suggest
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


def settings_of(node: Node) -> Settings:
    return cast(Settings, node.settings)


class Catalog:
    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        nodes = {key: settings_of(node) for key, node in fleet.nodes().items()}
        self._settings = nodes.values()
        self.with_boot_volume = {key for key, settings in nodes.items() if settings.boot_volume}
        # In the file's order.
        self.hotplug = {
            Address(key, "nic", nic.key): nic.hotplug
            for key, settings in nodes.items()
            for nic in settings.nics
        }
        self.noted_hot: set[Address] = set()  # By their marks, for those that the file has dropped.
        self.subnets: dict[str, Doc] = {}
        self.images: dict[str, Doc] = {}
        self.flavors: dict[str, Doc] = {}
        self.volumes: dict[str, Doc] = {}  # Those that the file names by id.
        self.elastic_ips: dict[str, Doc] = {}  # All, by address.
        self.groups: dict[str, Doc] = {}
        self._named_subnets: dict[str, list[Doc]] = {}
        self._newest: dict[Image, str] = {}
        self._groups_by_vpc: dict[str, Index] = {}

    async def load(self) -> dict[str, list[Doc]]:
        """Return the listings, of which some hold our own resources too."""
        api, fleet, settings = self._api, self._fleet, self._settings
        images = {each.image for each in settings}
        volumes = (v.id for each in settings for v in each.volumes.values() if v.id)
        jobs = {
            "subnets": api.pages("ec2:DescribeSubnets", "Subnets"),
            "security_group": api.pages("ec2:DescribeSecurityGroups", "SecurityGroups"),
            "floating_ip": api.pages("ec2:DescribeAddresses", "Addresses"),
            "key_pairs": api.pages("ec2:DescribeKeyPairs", "KeyPairs"),
            "images": self._images(images),
            "volumes": api.where("ec2:DescribeVolumes", "Volumes", "volume-id", volumes),
        }
        networks = [nic.network for each in settings for nic in each.nics]
        if any(networks) or any(each.network for each in fleet.load_balancers.values()):
            jobs["vpcs"] = api.pages("ec2:DescribeVpcs", "Vpcs")
        listed = await together(jobs)

        self.subnets = {doc["SubnetId"]: doc for doc in listed["subnets"]}
        self._named_subnets = defaultdict(list)
        for doc in sorted(listed["subnets"], key=lambda doc: doc["AvailabilityZone"]):
            for text in {doc["SubnetId"], _name(doc)} - {""}:
                self._named_subnets[text].append(doc)
        self.images = {doc["ImageId"]: doc for doc in listed["images"]}
        self.volumes = {doc["VolumeId"]: doc for doc in listed["volumes"]}
        self.elastic_ips = {doc["PublicIp"]: doc for doc in listed["floating_ip"]}
        self.groups = {doc["GroupId"]: doc for doc in listed["security_group"]}
        self._groups_by_vpc = {}
        self.vpcs = Index("VPC", ((doc["VpcId"], _name(doc)) for doc in listed.get("vpcs", [])))
        usable = (doc["KeyName"] for doc in listed["key_pairs"] if not split(doc)[0])
        self.key_pairs = Index("key pair", ((name, name) for name in usable))
        return listed

    async def _images(self, images: set[Image]) -> list[Doc]:
        ids = sorted(image.id for image in images if image.id)
        named = [image for image in images if not image.id]
        jobs = {
            str(index): self._list_images("name", [image.name or ""], Owners=[image.owner])
            for index, image in enumerate(named)
        }
        if ids:
            jobs["ids"] = self._list_images("image-id", ids, IncludeDeprecated=True)
        listed = await together(jobs)
        docs, self._newest = listed.get("ids", []), {}
        for index, image in enumerate(named):
            if ready := [doc for doc in listed[str(index)] if doc["State"] == "available"]:
                docs.append(max(ready, key=lambda doc: (doc.get("CreationDate", ""), doc["Name"])))
                self._newest[image] = docs[-1]["ImageId"]
        return docs

    async def _list_images(self, name: str, values: list[str], **more: object) -> list[Doc]:
        filters = [{"Name": name, "Values": values}]
        return await self._api.pages("ec2:DescribeImages", "Images", Filters=filters, **more)

    async def learn_flavors(self, names: Iterable[str]) -> None:
        """Read the instance types of the file and those named. Unknown ones bring their kin."""
        action, key = "ec2:DescribeInstanceTypes", "InstanceTypes"
        wanted = {*names, *(each.flavor for each in self._settings)} - self.flavors.keys()
        docs = await self._api.where(action, key, "instance-type", wanted)
        if unknown := wanted - {doc["InstanceType"] for doc in docs}:
            splits = (name.partition(".") for name in unknown)
            kin = {text for family, _, size in splits for text in (f"{family}.*", f"*.{size}")}
            filters = [{"Name": "instance-type", "Values": sorted(kin)[:200]}]
            docs += await self._api.pages(action, key, Filters=filters)
        self.flavors.update((doc["InstanceType"], doc) for doc in docs)

    def vcpus(self, flavor: str) -> int:
        return int(self.flavors.get(flavor, {}).get("VCpuInfo", {}).get("DefaultVCpus", 0))

    def flavor(self, node: Node) -> Lookup:
        name = node.settings.flavor
        if name in self.flavors:
            return Lookup(name, name)
        cause, at = "The region does not offer it.", node.locate("flavor")
        return failed(name, f"Unknown instance type {name}", cause, suggest(name, self.flavors), at)

    def image(self, node: Node) -> Lookup:
        image = settings_of(node).image
        id_, text = image.id or self._newest.get(image), image.id or f"{image.owner}/{image.name}"
        if id_ and id_ in self.images:
            return Lookup(id_, text)
        cause = "The account can see no such AMI in this region."
        fix = "Each region has AMI ids of its own. Check the region, and the name and owner."
        return failed(text, f"Unknown image {text}", cause, fix, node.locate("image"))

    def subnet_by_id(self, id_: str) -> Lookup:
        return Lookup(id_, _name(self.subnets.get(id_, {})) or id_)

    def subnets_called(self, text: str, network: str | None) -> list[Doc]:
        """Return the subnets with this id or Name tag, by zone."""
        docs = self._named_subnets.get(text, [])
        if network:
            vpcs = (self.vpcs.by_id(doc["VpcId"]) for doc in docs)
            docs = [
                doc for doc, vpc in zip(docs, vpcs, strict=True) if network in (vpc.id, vpc.name)
            ]
        return docs

    def subnet(self, text: str, network: str | None, zone: str | None, at: Location) -> Lookup:
        """Subnets of one VPC may share a Name tag, if they are in different zones."""
        called = self.subnets_called(text, network)
        here = [doc for doc in called if doc["AvailabilityZone"] == zone]
        if len(here) == 1 and len({doc["VpcId"] for doc in called}) == 1:
            return Lookup(here[0]["SubnetId"], text)
        if not called:
            where = f"The VPC {network}" if network else "The region"
            cause = f"{where} has no subnet with that id or Name tag."
            fix = suggest(text, {_name(doc) or id_ for id_, doc in self.subnets.items()})
            if text in self._named_subnets:
                fix = "Correct or remove `network`."
            return failed(text, f"Unknown subnet {text}", cause, fix, at)
        if not here:
            zones = ", ".join(dict.fromkeys(doc["AvailabilityZone"] for doc in called))
            fix = "Give a subnet for each zone, as in subnet: {ZONE: NAME}, or change the zone."
            return failed(
                text, f"The subnet {text} is not in {zone}", f"It is in {zones}.", fix, at
            )
        cause = f"{len(called)} have that name: {', '.join(doc['SubnetId'] for doc in called)}."
        fix = "Write the id of the one that you mean, or name its VPC with `network`."
        return failed(text, f"Ambiguous subnet {text}", cause, fix, at)

    def vpc_of(self, subnet: Lookup) -> str:
        return str(self.subnets.get(subnet.id, {}).get("VpcId", ""))

    def security_groups(self, vpc: str) -> Index:
        if vpc not in self._groups_by_vpc:
            docs = (doc for doc in self.groups.values() if doc.get("VpcId") == vpc)
            things = ((doc["GroupId"], doc["GroupName"]) for doc in docs)
            self._groups_by_vpc[vpc] = Index("security group", things)
        return self._groups_by_vpc[vpc]

    def elastic_ip(self, ip: str, at: Location) -> Lookup:
        if doc := self.elastic_ips.get(ip):
            return Lookup(doc["AllocationId"], ip)
        cause = "The account holds no such Elastic IP in this region."
        return failed(ip, f"Unknown address {ip}", cause, suggest(ip, self.elastic_ips), at)


def _name(doc: Doc) -> str:
    return tags_of(doc).get("Name", "")
