"""What stands beside an instance: data disks, addresses, firewall rules and placement."""

from collections.abc import Iterator

from fleetform.clouds.gcp.kind import ComputeKind, FixedKind, LabelledKind
from fleetform.clouds.gcp.names import Doc, name_of, path_of, to_labels
from fleetform.clouds.gcp.resources import (
    EPHEMERAL,
    Balancer,
    Firewall,
    FloatingIp,
    PrivateIp,
    ServerGroup,
    Volume,
)
from fleetform.clouds.shared import copied, kept_twin
from fleetform.engine.cloud import R, Update
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed

# The most that Google offers. More instances than this share domains.
AVAILABILITY_DOMAINS = 8


def lookup(link: str) -> Lookup:
    return Lookup(path_of(link), name_of(link))


def named(link: str) -> Lookup:
    """For what has the same name in every zone: a machine type or a disk type."""
    return Lookup(name_of(link), name_of(link))


class Volumes(LabelledKind[Volume]):
    name, listing = "volume", "aggregated/disks"

    def read(self, doc: Doc, address: Address) -> Volume:
        zone, size = name_of(doc.get("zone", "")), int(doc["sizeGb"])
        return Volume(address=address, zone=zone, size=size, type=named(doc["type"]))

    def scope(self, desired: Volume) -> str:
        return f"zones/{desired.zone}"

    def body(self, desired: Volume) -> Doc:
        body = {"sizeGb": str(desired.size)}
        if desired.type:
            body["type"] = f"{self.api.project}/zones/{desired.zone}/diskTypes/{desired.type.id}"
        return body

    def marked(self, body: Doc, mark: Mark) -> Doc:
        # A disk takes labels at birth, so it needs no description that release could not remove.
        return body | {"labels": to_labels(mark)}

    def check_removal(self, change: Change) -> Iterator[Problem]:
        """A disk of ours has one name in every run, so a lost reply leaves no second one."""
        if change.found and (kept := kept_twin(self.cloud, change)):
            paths = (path_of(each.raw["selfLink"]) for each in (change.found, kept))
            yield copied(change.address, paths, "fleetform- labels")

    async def change(self, update: Update[Volume]) -> None:
        if "size" in update.diffs:
            body = {"sizeGb": str(update.desired.size)}
            await self.api.write("POST", f"{self.path(update.found.raw)}/resize", body)

    async def let_go(self, found: Observed[Volume]) -> None:
        doc = await self.api.find(self.path(found.raw)) or {}
        for user in map(path_of, doc.get("users", [])):
            if user in self.cloud.addresses and (instance := await self.api.find(user)):
                await self.cloud.servers.detach(instance, path_of(doc["selfLink"]))


class Reservations(LabelledKind[R]):
    listing = "aggregated/addresses"

    def found(self, doc: Doc) -> Observed[R] | None:
        self.cloud.catalog.note_reservation(doc)
        # Three kinds share one collection.
        sort = PrivateIps if "subnetwork" in doc else FloatingIps if "region" in doc else Balancers
        return super().found(doc) if sort.name == self.name else None

    async def delete(self, found: Observed[R]) -> None:
        await super().delete(found)
        self.cloud.catalog.forget_reservation(found.raw)


class PrivateIps(Reservations[PrivateIp]):
    name = "private_ip"

    def read(self, doc: Doc, address: Address) -> PrivateIp:
        region, subnet = name_of(doc["region"]), lookup(doc["subnetwork"])
        return PrivateIp(address=address, region=region, subnet=subnet, ip=doc.get("address"))

    def scope(self, desired: PrivateIp) -> str:
        return f"regions/{desired.region}"

    def body(self, desired: PrivateIp) -> Doc:
        # An instance that is already there, such as an adopted one, keeps the address it has.
        ip = desired.ip or self.cloud.ip_in_use(desired.address.node, desired.subnet)
        body = {"addressType": "INTERNAL", "subnetwork": desired.subnet.id}
        return body | ({"address": ip} if ip else {})


class FloatingIps(Reservations[FloatingIp]):
    name = "floating_ip"

    def read(self, doc: Doc, address: Address) -> FloatingIp:
        return FloatingIp(address=address, region=name_of(doc["region"]))

    def scope(self, desired: FloatingIp) -> str:
        return f"regions/{desired.region}"

    def body(self, desired: FloatingIp) -> Doc:
        """An ephemeral address becomes the static one, so whoever uses it notices nothing."""
        server = self.cloud.live.get(Address(desired.address.node, "server"))
        public = server.resource.floating_ip if server else None
        nearby = server and server.resource.zone.startswith(f"{desired.region}-")
        if server and nearby and public and public.address == EPHEMERAL:
            nic = server.raw["networkInterfaces"][int(public.nic.removeprefix("nic"))]
            if ip := (access := nic["accessConfigs"][0]).get("natIP"):
                return {"address": ip, "networkTier": access.get("networkTier", "PREMIUM")}
        return {}


class Balancers(Reservations[Balancer]):
    name = "load_balancer"

    def read(self, doc: Doc, address: Address) -> Balancer:
        return Balancer(address=address)

    def body(self, desired: Balancer) -> Doc:
        return {}


class Firewalls(ComputeKind[Firewall]):
    name, listing = "firewall", "global/firewalls"

    def read(self, doc: Doc, address: Address) -> Firewall:
        allowed = (
            f"{rule['IPProtocol']}:{','.join(rule.get('ports', []))}".rstrip(":")
            for rule in doc.get("allowed", [])
        )
        return Firewall(
            address=address,
            network=lookup(doc["network"]),
            allowed=" ".join(allowed),
            ranges=frozenset(doc.get("sourceRanges", [])),
            source_tags=frozenset(Lookup(tag) for tag in doc.get("sourceTags", [])),
            target_tags=frozenset(doc.get("targetTags", [])),
            enabled=not doc.get("disabled"),
        )

    def body(self, desired: Firewall) -> Doc:
        protocol, _, ports = desired.allowed.partition(":")
        return {
            "network": desired.network.id,
            "direction": "INGRESS",
            "allowed": [{"IPProtocol": protocol, "ports": [ports] if ports else []}],
            "sourceRanges": sorted(desired.ranges),
            "sourceTags": sorted(tag.id for tag in desired.source_tags),
            "targetTags": sorted(desired.target_tags),
            "disabled": False,
        }

    async def change(self, update: Update[Firewall]) -> None:
        await self.api.write("PATCH", self.path(update.found.raw), self.body(update.desired))


class ServerGroups(FixedKind[ServerGroup]):
    name, listing = "server_group", "aggregated/resourcePolicies"

    def read(self, doc: Doc, address: Address) -> ServerGroup:
        return ServerGroup(address=address, region=name_of(doc["region"]))

    def scope(self, desired: ServerGroup) -> str:
        return f"regions/{desired.region}"

    def body(self, desired: ServerGroup) -> Doc:
        return {"groupPlacementPolicy": {"availabilityDomainCount": AVAILABILITY_DOMAINS}}
