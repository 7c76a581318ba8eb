"""What the fleet uses but does not own, and how the file's names resolve to it."""

import re
from collections.abc import Awaitable, Iterable
from typing import Any

from fleetform.clouds.gcp.api import Api
from fleetform.clouds.gcp.names import Doc, name_of, path_of, region_of
from fleetform.clouds.gcp.parts import lookup
from fleetform.clouds.shared import failed, together
from fleetform.engine.calls import CloudError
from fleetform.model.address import Lookup
from fleetform.model.problems import suggest
from fleetform.spec.node import Node


class Catalog:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.zones: set[str] = set()
        self.tags: set[str] = set()
        self.disks: dict[str, Doc] = {}  # By path.
        self._subnets: dict[str, Doc] = {}
        self._reservations: dict[tuple[str, str], Doc] = {}
        self._cpus: dict[str, int] = {}
        # Each answer is the thing itself or, if there is none, the names to suggest.
        self._answers: dict[tuple[str, ...], Doc | list[str]] = {}

    def take(self, listed: dict[str, list[Doc]]) -> None:
        self.zones = {name_of(zone) for region in listed["regions"] for zone in region["zones"]}
        self.disks = {path_of(doc["selfLink"]): doc for doc in listed["aggregated/disks"]}
        self._subnets = {path_of(d["selfLink"]): d for d in listed["aggregated/subnetworks"]}
        self._reservations = {}
        instances = listed["aggregated/instances"]
        self.tags = {tag for doc in instances for tag in doc.get("tags", {}).get("items", [])}

    def note_reservation(self, doc: Doc) -> None:
        self._reservations[doc.get("address", ""), path_of(doc.get("subnetwork", ""))] = doc

    def forget_reservation(self, doc: Doc) -> None:
        self._reservations.pop((doc.get("address", ""), path_of(doc.get("subnetwork", ""))), None)

    def reservation(self, ip: str, subnet: str = "") -> Doc | None:
        return self._reservations.get((ip, subnet)) if ip else None

    async def look_up(self, nodes: Iterable[Node]) -> None:
        """Ask once for each distinct image, machine type, disk type and shared subnet."""
        questions: set[tuple[str, ...]] = set()
        for node in nodes:
            settings: Any = node.settings
            questions.add(("image", settings.image))
            if node.zone in self.zones:
                questions.add(("machineTypes", settings.zone, settings.flavor))
                disks = (settings.boot_volume, *settings.volumes.values())
                questions |= {("diskTypes", settings.zone, d.type) for d in disks if d and d.type}
            shared = (path_of(nic.subnet or "") for nic in settings.nics)
            questions |= {("subnet", p) for p in shared if self._is_elsewhere(p)}
        asked = [question for question in questions if question not in self._answers]
        answers = await together({str(question): self._ask(*question) for question in asked})
        self._answers |= zip(asked, answers.values(), strict=True)
        for (sort, *_, name), answer in self._answers.items():
            if isinstance(answer, dict) and sort == "machineTypes":
                self._cpus[name] = answer["guestCpus"]
            elif isinstance(answer, dict) and sort == "subnet":
                self._subnets[name] = answer

    def _is_elsewhere(self, path: str) -> bool:
        shaped = re.fullmatch(r"projects/[\w.:-]+/regions/[\w-]+/subnetworks/[\w-]+", path)
        return bool(shaped) and not path.startswith(f"{self._api.project}/")

    def _ask(self, sort: str, *what: str) -> Awaitable[Doc | list[str]]:
        if sort == "image":
            return self._first(*self._image_paths(what[0]))
        if sort == "subnet":
            return self._first(*what[0].rsplit("/", 1))
        return self._first(f"{self._api.project}/zones/{what[0]}/{sort}", what[1])

    def _image_paths(self, text: str) -> tuple[str, ...]:
        """Return the collection, then the names to try in it: an image's, then a family's."""
        *before, name = path_of(text).split("/")
        project = self._api.project
        if before[:1] == ["projects"]:
            project = "/".join(before[:2])
        elif before and before[0] not in ("global", "family"):
            project = f"projects/{before[0]}"
        only = {"family": [f"family/{name}"], "images": [name]}.get(before[-1] if before else "")
        return f"{project}/global/images", *(only or [name, f"family/{name}"])

    async def _first(self, collection: str, *names: str) -> Doc | list[str]:
        try:
            for name in names:
                valid = re.fullmatch(r"(family/)?([a-z]([-a-z0-9]*[a-z0-9])?|[1-9][0-9]*)", name)
                if valid and (doc := await self._api.find(f"{collection}/{name}")):
                    return doc
            docs = await self._api.pages(collection)
        except CloudError as error:
            # Another project that does not exist, or is closed to us, has nothing to offer.
            if error.code not in (400, 403, 404) or collection.startswith(f"{self._api.project}/"):
                raise
            return []
        return [doc.get("family") or doc["name"] for doc in docs if "deprecated" not in doc]

    def image(self, node: Node, text: str) -> Lookup:
        answer = self._answers["image", text]
        if isinstance(answer, dict):
            return Lookup(path_of(answer["selfLink"]), text)
        project = self._image_paths(text)[0].split("/")[1]
        fix = suggest(name_of(text), answer)
        if "/" not in text:
            fix += " Write a public image with its project, like debian-cloud/debian-12."
        cause = f"Project {project} shows no image or family of that name."
        return failed(text, f"Unknown image {text}", cause, fix, node.locate("image"))

    def image_size(self, image: Lookup) -> int:
        answer = self._answers.get(("image", image.name))
        return int(answer.get("diskSizeGb", 0)) if isinstance(answer, dict) else 0

    def in_zone(self, collection: str, name: str, node: Node, *path: str) -> Lookup:
        """Resolve one of a zone's `machineTypes` or `diskTypes`."""
        zone = node.zone or ""
        if zone not in self.zones:
            cause, fix = "The project has no zone of that name.", suggest(zone, self.zones)
            return failed(name, f"Unknown zone {zone}", cause, fix, node.locate("zone"))
        if isinstance(answer := self._answers[collection, zone, name], dict):
            return Lookup(answer["name"], answer["name"])
        sort = "flavor" if collection == "machineTypes" else "disk type"
        cause, fix = f"Zone {zone} has none of that name.", suggest(name, answer)
        return failed(name, f"Unknown {sort} {name}", cause, fix, node.locate(*path))

    def cpus(self, flavor: str) -> int:
        """A machine type that the file no longer names was not read, but its name tells."""
        number = re.search(r"-(\d+)(-|$)", flavor)
        return self._cpus.get(flavor) or (int(number[1]) if number else 1)

    def subnet(self, node: Node, index: int) -> Lookup:
        nic, region = node.settings.nics[index], region_of(node.zone or "")
        key = ("nic", region, nic.network or "", nic.subnet or "")
        if key not in self._answers:
            self._answers[key] = self._match_subnet(region, nic.network, nic.subnet)
        if isinstance(answer := self._answers[key], dict):
            return lookup(answer["selfLink"])
        at = node.locate("nics", index, "subnet" if nic.subnet else "network")
        summary, cause, fix = answer
        return failed(name_of(nic.subnet or nic.network or ""), summary, cause, fix, at)

    def _match_subnet(
        self, region: str, network: str | None, subnet: str | None
    ) -> Doc | list[str]:
        """Return the one subnet that fits, or else a problem's summary, cause and fix."""
        docs = [
            d for d in self._subnets.values() if d.get("purpose", "PRIVATE").startswith("PRIVATE")
        ]
        if network:
            known = [name_of(doc["network"]) for doc in docs]
            if not (docs := [doc for doc in docs if means(network, doc["network"])]):
                cause = "The project has no subnet in a network of that name."
                return [f"Unknown network {network}", cause, suggest(network, known)]
        docs = [doc for doc in docs if name_of(doc["region"]) == region]
        names = [doc["name"] for doc in docs]
        if subnet:
            docs = [doc for doc in docs if means(subnet, doc["selfLink"]) or subnet == doc["id"]]
        if len(docs) == 1:
            return docs[0]
        where = f"Network {network}" if network else "The project"
        if docs:
            cause = f"{where} has {', '.join(sorted(d['name'] for d in docs))} in {region}."
            return ["Ambiguous subnet", cause, "Name one as the NIC's subnet."]
        if subnet:
            cause = f"{where} has none of that name in {region}."
            return [f"Unknown subnet {subnet}", cause, suggest(subnet, names)]
        cause = f"{where} has none, and an instance needs one in its own region."
        return [f"No subnet in {region}", cause, "Make one there, or choose another zone."]

    def network_of(self, subnet: Lookup) -> Lookup:
        return lookup(self._subnets[subnet.id]["network"]) if subnet.id else subnet

    def range_of(self, subnet: Lookup) -> str:
        return str(self._subnets[subnet.id]["ipCidrRange"])

    def disk(self, node: Node, text: str, *path: str) -> Lookup:
        zone = f"{self._api.project}/zones/{node.zone}/disks/"
        nearby = {key: doc for key, doc in self.disks.items() if key.startswith(zone)}
        for key, doc in nearby.items():
            if means(text, key) or text == doc["id"]:
                return lookup(key)
        cause = f"Zone {node.zone} has no disk of that name or id."
        fix = suggest(name_of(text), map(name_of, nearby))
        return failed(text, f"Unknown disk {text}", cause, fix, node.locate(*path))


def means(text: str, link: str) -> bool:
    """Whether a name, a partial link or a whole one stands for this link."""
    return f"/{path_of(link)}".endswith(f"/{path_of(text)}")
