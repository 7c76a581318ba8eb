"""The selected instances as settings and parts, and the networks that the fleet once made."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

from fleetform.clouds import passthrough
from fleetform.clouds.discovery import (
    Candidate,
    DiscoveredServer,
    Discovery,
    Selected,
    Selection,
    unique,
)
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.data_sources import short
from fleetform.clouds.gcp.documents import boot_disk, data_disks, link_of
from fleetform.clouds.gcp.kinds.base import GoogleKind
from fleetform.clouds.gcp.kinds.boot_volume import BootVolumes
from fleetform.clouds.gcp.kinds.floating_ip import FloatingIps
from fleetform.clouds.gcp.kinds.network import Networks, Routers, Subnets
from fleetform.clouds.gcp.kinds.private_ip import PrivateIps
from fleetform.clouds.gcp.kinds.server.document import SSH_KEYS, USER_DATA
from fleetform.clouds.gcp.kinds.server.kind import Servers
from fleetform.clouds.gcp.kinds.server.resource import USUAL_SHIELDING
from fleetform.clouds.gcp.kinds.volume import Volumes
from fleetform.clouds.gcp.labels import Labelled
from fleetform.clouds.gcp.names import name_of, path_of
from fleetform.clouds.gcp.relations import disk_at
from fleetform.clouds.gcp.series import series_of
from fleetform.clouds.gcp.settings import TUNABLE
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import from_text

_UNSPOKEN = (
    *("hostname", "resource_policies", "min_cpu_platform"),
    *("confidential_instance_config", "advanced_machine_features"),
)
# Compute's defaults, which a file need not state.
_USUAL = {"ip_forward": False, "deletion_protection": False, "shielded": USUAL_SHIELDING}
_KEY_LINE = re.compile(r"([A-Za-z0-9_.-]{1,63}):((?:ssh|ecdsa|sk)-\S+\s+\S.*)")


async def discover_servers(client: Client, view: View[Catalog], selection: Selection) -> Discovery:
    docs, reader = view.listing.docs("server"), _Reader(view, selection)
    # A state's id is the instance's name, which another instance may have taken since.
    listed = selection.of("server").items()
    selected = {str(each.recorded.get("instance_id", id_)): each for id_, each in listed}
    return Discovery([reader.server(s, docs[id_]) for id_, s in selected.items() if id_ in docs])


async def discover_networks(
    client: Client, view: View[Catalog], selection: Selection
) -> dict[Address, Candidate]:
    """Return the networks and private addresses that this fleet made, as their descriptions say."""
    owner, found = view.owner, {}
    kinds: tuple[type[GoogleKind[Any]], ...] = (Networks, Subnets, Routers, PrivateIps)
    for kind in kinds:
        held = selection.of(kind.name)
        for doc in view.listing.docs(kind.name).values():
            mark = kind.mark_of(doc) or from_text(doc.get("description"))[0]
            if mark and (mark.fleet, mark.id) == (owner.fleet, owner.id) and link_of(doc) in held:
                found[mark.address] = candidate(kind, "", doc)
    return found


def candidate(kind: type[GoogleKind[Any]], key: str, doc: Doc, **traits: Any) -> Candidate:
    return Candidate(kind.name, key, doc["id"], kind.mark_of(doc), state_id=link_of(doc), **traits)


class _Reader:
    def __init__(self, view: View[Catalog], selection: Selection) -> None:
        self.view, self.selection = view, selection
        subnets = view.catalog.subnets
        self._choices = Counter((path_of(d["network"]), name_of(d["region"])) for d in subnets)
        self._reserved = {d.get("address"): d for d in view.listing.docs("floating_ip").values()}
        parts = (f.resource for f in view.live.values() if isinstance(f.resource, Labelled))
        self._default_tags = {pair for part in parts for pair in part.default_tags.items()}

    def server(self, selected: Selected, doc: Doc) -> DiscoveredServer:
        seen, given = Servers.resource_of(doc, Address("", "server"), self.view), selected.recorded
        listed, account = given.get("metadata") or {}, seen.service_account
        own = partial(self.selection.own, self.view, instance := candidate(Servers, "", doc))
        keys = defaultdict(list)
        for line in own("ssh_keys", seen.ssh_keys, listed.get(SSH_KEYS)):
            if match := _KEY_LINE.fullmatch(line):
                keys[match[1]].append(match[2])
        labels = {key: seen.labels[key] for key in own("labels", seen.labels, given.get("labels"))}
        labels = dict(sorted(labels.items() - self._default_tags)) if instance.mark else labels
        image = seen.image.id.split("/") if seen.image else ["", "unknown", "unknown"]
        gpus = seen.gpus if series_of(seen.flavor.id) == "n1" else None
        passed = passthrough.to_settings(Servers.resource, doc)
        settings = {
            "name": seen.name,
            "flavor": seen.flavor.id,
            "image": f"{image[1]}/{image[-1]}",
            "zone": seen.zone,
            "boot_volume": {"size": seen.boot_size, "type": seen.boot_type and seen.boot_type.id},
            "local_ssds": seen.local_ssds or None,
            "nics": [self._nic(nic) for nic in doc["networkInterfaces"]],
            "tags": own("tags", seen.tags, given.get("tags")) or None,
            "labels": labels or None,
            "metadata": {k: seen.metadata[k] for k in own("metadata", seen.metadata, listed)}
            or None,
            "ssh_keys": {user: k[0] if len(k) == 1 else k for user, k in keys.items()} or None,
            "service_account": account
            and {"email": account.email, "scopes": sorted(account.scopes)},
            "spot": seen.spot or None,
            "power_state": None if seen.running else "stopped",
            "gpus": {"type": gpus.type.id, "count": gpus.cards} if gpus else None,
            **{name: value for name, value in passed.items() if value != _USUAL.get(name)},
        }
        server = DiscoveredServer(selected, instance, settings)
        if any(item["key"] == USER_DATA for item in doc["metadata"].get("items", ())):
            server.withheld.append("user_data")
        if given.get("metadata_startup_script"):
            server.withheld.append("metadata.startup-script")
        server.unspoken = [name for name in _UNSPOKEN if given.get(name)]
        server.unspoken += [] if seen.image else ["boot disk without an image"]
        self._addresses(server, doc, seen.floating_ip)
        self._volumes(server, doc)
        boot = disk_at(self.view, boot_disk(doc).get("source", ""))
        kept = candidate(BootVolumes, "", boot) if seen.keeps_boot_disk and boot else None
        if kept and self.selection.takes(kept, instance):
            server.settings["boot_volume"]["delete_on_termination"] = False
            server.parts.append(kept)
        return server

    def _nic(self, nic: Doc) -> Body:
        subnet, network = path_of(nic["subnetwork"]), path_of(nic["network"])
        if self._choices[network, subnet.split("/")[3]] == 1:
            return {"network": short(self.view.catalog, network)}
        return {"subnet": short(self.view.catalog, subnet)}

    def _addresses(self, server: DiscoveredServer, doc: Doc, public: Any) -> None:
        """A private address that others reserved stays with Terraform. The node borrows it."""
        if not public:
            return
        index = int(public.nic.removeprefix("nic"))
        ip = doc["networkInterfaces"][index]["accessConfigs"][0].get("natIP", "")
        wanted: Body = {"nic": index or None}
        if not (held := self._reserved.get(ip)):
            wanted = wanted | {"ephemeral": True} if index else "ephemeral"  # type: ignore[assignment]
        elif self.selection.takes(part := candidate(FloatingIps, "", held), server.own):
            server.parts.append(part)
        else:
            wanted["address"] = ip
        server.settings["floating_ip"] = True if wanted == {"nic": None} else wanted

    def _volumes(self, server: DiscoveredServer, doc: Doc) -> None:
        volumes: Body = {}
        for attached in data_disks(doc):
            path, device = path_of(attached["source"]), attached["deviceName"]
            disk = disk_at(self.view, path)
            if "zone" not in disk or len(disk.get("users", ())) != 1:
                continue
            recorded = self.selection.get(part := candidate(Volumes, "", disk)).recorded
            key = unique(self.selection.name(part, device), volumes)
            volumes[key] = {"id": name_of(path), "device": device}
            if self.selection.takes(part, server.own):
                size, type_ = int(disk["sizeGb"]), name_of(disk["type"])
                more = passthrough.to_settings(Volumes.resource, disk, "volumes")
                volumes[key] = {"size": size, "type": type_, "device": device, **more}
                asked = {"iops": "provisioned_iops", "throughput": "provisioned_throughput"}
                seen = Volumes.resource_of(disk, Address("", ""), self.view)
                for name, argument in asked.items():
                    if recorded.get(argument) and type_ in TUNABLE[name]:
                        volumes[key][name] = getattr(seen, name)
                if seen.snapshot and recorded.get("snapshot"):
                    volumes[key]["snapshot"] = short(self.view.catalog, seen.snapshot.id)
                hints = {"size": size, "type": Lookup(type_)}
                server.parts.append(replace(part, key=key, hints=hints))
        server.settings["volumes"] = volumes or None
