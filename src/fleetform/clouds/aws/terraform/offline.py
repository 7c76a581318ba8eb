"""A catalog in which all that the file names exists. Subnets are as the last export saw them."""

from collections import defaultdict

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.catalog import Catalog, settings_of
from fleetform.clouds.aws.terraform.lookups import UNKNOWN, Job, subnets_key
from fleetform.clouds.shared import Index
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import Location
from fleetform.spec.node import Node


class Imagined(Catalog):
    def __init__(self, export: Job) -> None:
        cloud = export.cloud
        super().__init__(cloud.api, cloud.fleet)
        settings = [settings_of(node) for node in cloud.nodes.values()]
        self.key_pairs = Index(
            "key pair", ((s.key_pair, s.key_pair) for s in settings if s.key_pair)
        )
        names = {name for s in settings for nic in s.nics for name in nic.security_groups or ()}
        names.update(name for s in settings for name in s.security_groups or ())
        names.update(name for s in settings for rule in s.allow for name in rule.names)
        self._any_groups = Index("security group", ((name, name) for name in {*names, "default"}))

        self._called: dict[str, list[Doc]] = defaultdict(list)
        balanced = [each.subnets for each in cloud.fleet.load_balancers.values()]
        for text in {n.subnet or "" for s in settings for n in s.nics}.union(*balanced):
            for doc in export.recall(subnets_key(text), "docs") or ():
                self._add(text, doc)
        known = set(self._called)
        self._vpc = min((doc["VpcId"] for doc in self.subnets.values()), default="vpc")
        zones = set()
        for node in cloud.nodes.values():
            texts = [nic.subnet or "" for nic in node.settings.nics]
            zone = node.zone or export.recall(Address(node.key, "server"), "zone")
            offered = (doc["AvailabilityZone"] for text in texts for doc in self._called[text])
            zones.add(zone := zone or next(offered, UNKNOWN + texts[0]))
            for text in texts:
                self._invent(text, zone)
            for volume in settings_of(node).volumes.values():
                self.volumes[volume.id or ""] = {"AvailabilityZone": zone}
        # A balancer is taken to serve every zone that has nodes.
        for subnets in balanced:
            served = {doc["AvailabilityZone"] for text in subnets for doc in self._called[text]}
            unseen = [text for text in subnets if not self._called[text]]
            unseen = unseen or [text for text in subnets if text not in known]
            for index, zone in enumerate(sorted(zones - served) if unseen else ()):
                self._invent(unseen[index % len(unseen)], zone, ZoneIsGuessed=len(subnets) > 1)
            for text in (text for text in subnets if not self._called[text]):
                self._invent(text, UNKNOWN + text)

    def _add(self, text: str, doc: Doc) -> None:
        self.subnets[doc["SubnetId"]] = doc | {"Called": text}
        self._called[text].append(self.subnets[doc["SubnetId"]])

    def _invent(self, text: str, zone: str, **more: bool) -> None:
        if all(doc["AvailabilityZone"] != zone for doc in self._called[text]):
            place = {"VpcId": self._vpc, "AvailabilityZone": zone, "CidrBlock": "0.0.0.0/0"}
            self._add(text, {"SubnetId": f"{text}@{zone}", **place, **more})

    def subnets_called(self, text: str, network: str | None) -> list[Doc]:
        return self._called[text]

    def security_groups(self, vpc: str) -> Index:
        return self._any_groups

    def flavor(self, node: Node) -> Lookup:
        return Lookup(node.settings.flavor, node.settings.flavor)

    def image(self, node: Node) -> Lookup:
        image = settings_of(node).image
        text = image.id or f"{image.owner}/{image.name}"
        return Lookup(text, text)

    def elastic_ip(self, ip: str, at: Location) -> Lookup:
        return Lookup(ip, ip)
