"""What the fleet uses but does not own, and how the file's names resolve to it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.documents import link_of, reserved_key
from fleetform.clouds.gcp.names import lookup, means, name_of, named, path_of, region_of
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.shared import failed, together
from fleetform.clouds.terraform import Choices
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc, Listing
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import suggest
from fleetform.model.reference import Reference
from fleetform.spec.node import Node
from fleetform.topology.references import OWN_NETWORK, SOURCE

ADDRESS_KINDS = ("private_ip", "floating_ip", "load_balancer")
# Begins a name that an offline export does not know. What follows is the name that it was given:
# of the network for a subnet, and of the subnet for a network.
UNKNOWN = "?"
# The fleet's rules that deny come just after those of the usual priority, its own among them. So
# they override Google's default-allow rules, and no rule that an administrator has put first.
DENY_PRIORITY = 1001
_ZONAL = {"flavor": "machineTypes", "disk type": "diskTypes", "GPU type": "acceleratorTypes"}
_FOR_INSTANCES = ("PRIVATE", "PRIVATE_RFC_1918")  # Subnets of other purposes take no NIC.
_SUBNET_PATH = re.compile(r"projects/[\w.:-]+/regions/[\w-]+/subnetworks/[\w-]+")


class Match(NamedTuple):
    lookup: Lookup
    doc: Doc
    network: Lookup = Lookup("")  # Of a subnet.


class Miss(NamedTuple):
    summary: str
    cause: str
    fix: str
    setting: str = ""  # The one at fault, if it is not the one that has the name.


@dataclass(frozen=True)
class Catalog:
    project: str  # As "projects/ID".
    answers: Mapping[Reference, Match | Miss]
    tags: frozenset[str]  # The network tags that instances bear.
    reservations: Mapping[str, Doc]  # Other people's addresses, by `ip_key`.
    disk_ids: Mapping[str, str] = field(default_factory=dict)  # By path.
    regions: Sequence[Doc] = ()
    subnets: Sequence[Doc] = ()
    # For each of the fleet's own networks, its subnets' ranges by region.
    own_ranges: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The networks on which others' rules let in what `deny_others` would keep out.
    open_networks: frozenset[str] = frozenset()
    # Offline only: by node, whether the last export gave it `deny_others`.
    denied_before: Mapping[str, bool] = field(default_factory=dict)

    def find(self, reference: Reference, node: Node, *path: str | int) -> Lookup:
        """Resolve what the file says at `path`. A failure travels in the result."""
        if isinstance(answer := self.answers[reference], Match):
            return answer.lookup
        name = (
            name_of(reference.name) if reference.sort in ("network", "subnet") else reference.name
        )
        at = node.locate(answer.setting) if answer.setting else node.locate(*path)
        return failed(name, answer.summary, answer.cause, answer.fix, at)

    def doc(self, reference: Reference) -> Doc:
        answer = self.answers.get(reference)
        return answer.doc if isinstance(answer, Match) else {}

    def subnet(self, node: Node, index: int) -> Lookup:
        reference = settings_of(node).subnet_of(node.settings.nics[index])
        return self.find(reference, node, "nics", index, reference.sort)

    def network_of(self, subnet: Lookup) -> Lookup:
        return self._by_id[subnet.id].network if subnet.id else subnet

    def range_of(self, subnet: Lookup) -> str:
        return str(self._by_id[subnet.id].doc.get("ipCidrRange", "0.0.0.0/0"))

    def machine_type(self, flavor: str, zone: str | None) -> Doc:
        """Return a machine type's document, which is empty unless the file names it there."""
        return self.doc(Reference("flavor", flavor, zone or ""))

    def cpus(self, flavor: str) -> int:
        """A machine type that the file no longer names was not read, but its name tells."""
        known, number = self._by_id.get(flavor), re.search(r"-(\d+)(-|$)", flavor)
        return int((known and known.doc.get("guestCpus")) or (number[1] if number else 1))

    @cached_property
    def _by_id(self) -> dict[str, Match]:
        return {each.lookup.id: each for each in self.answers.values() if isinstance(each, Match)}


def _questions(references: Iterable[Reference]) -> list[Reference]:
    """Addresses and tags are in the listing, and need no answer of their own."""
    asked = (
        each._replace(ip="")
        for each in references
        if each.sort not in ("address", SOURCE, OWN_NETWORK)
    )
    return list(dict.fromkeys(asked))


def _reservations(listing: Listing) -> dict[str, Doc]:
    return {reserved_key(doc): doc for kind in ADDRESS_KINDS for doc in listing.theirs(kind)}


async def resolve(client: Client, references: Sequence[Reference], listing: Listing) -> Catalog:
    """Ask once for each distinct image, machine type, disk type and shared subnet."""
    project, questions = client.project, _questions(references)
    regions = await client.pages(f"{project}/regions")
    zones = {name_of(zone) for region in regions for zone in region["zones"]}
    paths = {path_of(each.name) for each in questions if each.sort == "subnet"}
    elsewhere = (p for p in paths if _SUBNET_PATH.fullmatch(p) and not p.startswith(f"{project}/"))
    shared = await together({p: _first(client, *p.rsplit("/", 1)) for p in elsewhere})
    usable = [*listing.theirs("subnet"), *(doc for doc in shared.values() if isinstance(doc, dict))]
    disks = {link_of(doc): id_ for id_, doc in listing.docs("volume").items()}

    async def answer(question: Reference) -> Match | Miss:
        if question.sort == "image":
            return await _image(client, question.name)
        if question.sort == "snapshot":
            return await _snapshot(client, question.name)
        if question.sort in _ZONAL:
            return await _in_zone(client, question, zones)
        if question.sort == "disk":
            return _disk(f"{project}/zones/{question.zone}/disks/", question, disks)
        return _subnet(question, usable)

    answers = await together({str(question): answer(question) for question in questions})
    instances = listing.docs("server").values()
    return Catalog(
        project,
        dict(zip(questions, answers.values(), strict=True)),
        frozenset(tag for doc in instances for tag in doc.get("tags", {}).get("items", [])),
        _reservations(listing),
        disks,
        regions,
        list(listing.docs("subnet").values()),
        open_networks=frozenset(
            path_of(rule["network"])
            for rule in others_allowing(listing)
            if rule["priority"] >= DENY_PRIORITY
        ),
    )


def others_allowing(listing: Listing) -> Iterator[Doc]:
    """Yield the firewall rules of other people that let something in."""
    for rule in listing.theirs("firewall"):
        if rule.get("allowed") and rule["direction"] == "INGRESS" and not rule.get("disabled"):
            yield rule


async def _first(client: Client, collection: str, *names: str) -> Doc | list[str]:
    """Return the first of these that exists or, if none does, the names to suggest."""
    try:
        for name in names:
            valid = re.fullmatch(r"(family/)?([a-z]([-a-z0-9]*[a-z0-9])?|[1-9][0-9]*)", name)
            if valid and (doc := await client.find(f"{collection}/{name}")):
                return doc
        docs = await client.pages(collection)
    except CloudError as error:
        # Another project that does not exist, or is closed to us, has nothing to offer.
        if error.code not in (400, 403, 404) or collection.startswith(f"{client.project}/"):
            raise
        return []
    return [doc.get("family") or doc["name"] for doc in docs if "deprecated" not in doc]


async def _image(client: Client, text: str) -> Match | Miss:
    """Try the name as an image's, then as a family's, unless the text says which it is."""
    *before, name = path_of(text).split("/")
    project = client.project
    if before[:1] == ["projects"]:
        project = "/".join(before[:2])
    elif before and before[0] not in ("global", "family"):
        project = f"projects/{before[0]}"
    only = {"family": [f"family/{name}"], "images": [name]}.get(before[-1] if before else "")
    answer = await _first(client, f"{project}/global/images", *(only or [name, f"family/{name}"]))
    if isinstance(answer, dict):
        return Match(Lookup(link_of(answer), text), answer)
    fix = suggest(name, answer)
    if "/" not in text:
        fix += " Write a public image with its project, like debian-cloud/debian-12."
    cause = f"Project {name_of(project)} shows no image or family of that name."
    return Miss(f"Unknown image {text}", cause, fix)


async def _snapshot(client: Client, text: str) -> Match | Miss:
    path = path_of(text)
    project = "/".join(path.split("/")[:2]) if path.startswith("projects/") else client.project
    answer = await _first(client, f"{project}/global/snapshots", name_of(path))
    if isinstance(answer, dict):
        return Match(lookup(answer["selfLink"]), answer)
    cause = f"Project {name_of(project)} shows no snapshot of that name."
    return Miss(f"Unknown snapshot {text}", cause, suggest(name_of(path), answer))


async def _in_zone(client: Client, question: Reference, zones: set[str]) -> Match | Miss:
    sort, name, zone, *_ = question
    if zone not in zones:
        cause = "The project has no zone of that name."
        return Miss(f"Unknown zone {zone}", cause, suggest(zone, zones), "zone")
    answer = await _first(client, f"{client.project}/zones/{zone}/{_ZONAL[sort]}", name)
    if isinstance(answer, dict):
        return Match(named(answer["name"]), answer)
    cause = f"Zone {zone} has none of that name."
    return Miss(f"Unknown {sort} {name}", cause, suggest(name, answer))


def _disk(prefix: str, question: Reference, ids: Mapping[str, str]) -> Match | Miss:
    text, nearby = question.name, [path for path in ids if path.startswith(prefix)]
    for path in nearby:
        if means(text, path) or text == ids[path]:
            return Match(lookup(path), {})
    cause = f"Zone {question.zone} has no disk of that name or id."
    return Miss(f"Unknown disk {text}", cause, suggest(name_of(text), map(name_of, nearby)))


def _nic_place(nic: Reference) -> tuple[str, str | None, str | None]:
    """Return the region, and the network and subnet as far as the file names them."""
    network, subnet = (nic.parent or None, nic.name) if nic.sort == "subnet" else (nic.name, None)
    return region_of(nic.zone), network, subnet


def _subnet(question: Reference, subnets: Sequence[Doc]) -> Match | Miss:
    region, network, subnet = _nic_place(question)
    docs = [doc for doc in subnets if doc.get("purpose", "PRIVATE") in _FOR_INSTANCES]
    if network:
        known = [name_of(doc["network"]) for doc in docs]
        if not (docs := [doc for doc in docs if means(network, doc["network"])]):
            cause = "The project has no subnet in a network of that name."
            return Miss(f"Unknown network {network}", cause, suggest(network, known))
    docs = [doc for doc in docs if name_of(doc["region"]) == region]
    names = [doc["name"] for doc in docs]
    if subnet:
        docs = [doc for doc in docs if means(subnet, doc["selfLink"]) or subnet == doc["id"]]
    if len(docs) == 1:
        return Match(lookup(docs[0]["selfLink"]), docs[0], lookup(docs[0]["network"]))
    where = f"Network {network}" if network else "The project"
    if docs:
        cause = f"{where} has {', '.join(sorted(d['name'] for d in docs))} in {region}."
        return Miss("Ambiguous subnet", cause, "Name one as the NIC's subnet.")
    if subnet:
        cause = f"{where} has none of that name in {region}."
        return Miss(f"Unknown subnet {subnet}", cause, suggest(subnet, names))
    cause = f"{where} has none, and an instance needs one in its own region."
    return Miss(f"No subnet in {region}", cause, "Make one there, or choose another zone.")


def place_key(nic: Reference) -> Address:
    """Return the name under which an export pins a NIC's subnet and network."""
    return Address("", "subnet", " ".join(map(str, _nic_place(nic))))


def offline_catalog(references: Sequence[Reference], view: View[None], choices: Choices) -> Catalog:
    """All that the file names exists. Subnets are as the last export saw them."""
    project = f"projects/{view.fleet.project or '-'}"

    def whole(path: str) -> Lookup:
        name = name_of(path).removeprefix(UNKNOWN).rpartition(" ")[2]
        return Lookup(path if path.startswith("projects/") else f"{project}/{path}", name)

    def answer(question: Reference) -> Match:
        if question.sort not in ("network", "subnet"):
            text = question.name
            return Match(Lookup(text, text if question.sort == "image" else name_of(text)), {})
        region, network, subnet = (path_of(each or "") for each in _nic_place(question))
        if not subnet.startswith("projects/"):
            subnet = f"regions/{region}/subnetworks/{name_of(subnet) or UNKNOWN + name_of(network)}"
        if not network.startswith("projects/"):
            name = name_of(network) or f"{UNKNOWN}{region} {name_of(subnet)}"
            network = f"global/networks/{name}"
        subnet, network = choices.recall(place_key(question), "paths") or (subnet, network)
        return Match(whole(subnet), {}, whole(network))

    answers = {question: answer(question) for question in _questions(references)}
    tags = frozenset(each.name for each in references if each.sort == SOURCE)
    denied = {}
    for server in (Address(key, "server") for key in view.nodes):
        # An export that knows the server, and has no such pin, is older than the setting.
        pin = choices.recall(server, "deny_others")
        if isinstance(pin, bool) or (pin is None and choices.recall(server, "image")):
            denied[server.node] = bool(pin)
    return Catalog(project, answers, tags, _reservations(view.listing), denied_before=denied)
