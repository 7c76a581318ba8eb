"""A state's instances as settings and parts. The state says which they are; Compute says what."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from fleetform.clouds import passthrough
from fleetform.clouds.gcp.catalog import Catalog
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
from fleetform.clouds.gcp.names import name_of, path_of
from fleetform.clouds.gcp.relations import disk_at
from fleetform.clouds.gcp.series import series_of
from fleetform.clouds.gcp.settings import TUNABLE
from fleetform.clouds.terraform import (
    Body,
    Candidate,
    DiscoveredServer,
    Discovery,
    StateEntry,
    TerraformState,
    unique,
    word,
)
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import from_text

_UNSPOKEN = (
    *("hostname", "resource_policies", "min_cpu_platform"),
    *("confidential_instance_config", "advanced_machine_features"),
)
# What every instance has unless it asked for something else, and a file need not say.
_USUAL = {"ip_forward": False, "deletion_protection": False, "shielded": USUAL_SHIELDING}
_KEY_LINE = re.compile(r"([A-Za-z0-9_.-]{1,63}):((?:ssh|ecdsa|sk)-\S+\s+\S.*)")


def discover(view: View[Catalog], state: TerraformState) -> Discovery:
    docs, reader = view.listing.docs("server"), _Reader(view, state)
    # By number, since an instance of the same name may have taken its place.
    entries = {
        str(e.values.get("instance_id")): e for e in state.of(Servers.terraform.type).values()
    }
    servers = [reader.server(entry, docs[id_]) for id_, entry in entries.items() if id_ in docs]
    return Discovery(servers)


def discover_networks(
    view: View[Catalog], state: TerraformState
) -> Iterator[tuple[Address, Candidate]]:
    """Yield the networks and private addresses that this fleet made, as their descriptions say."""
    owner = view.owner
    kinds: tuple[type[GoogleKind[Any]], ...] = (Networks, Subnets, Routers, PrivateIps)
    for kind in kinds:
        held = state.of(kind.terraform.type)
        for doc in view.listing.docs(kind.name).values():
            mark = kind.mark_of(doc) or from_text(doc.get("description"))[0]
            if mark and (mark.fleet, mark.id) == (owner.fleet, owner.id) and link_of(doc) in held:
                yield mark.address, candidate(kind, "", doc)


def candidate(kind: type[GoogleKind[Any]], key: str, doc: Doc, **traits: Any) -> Candidate:
    return Candidate(kind.name, key, doc["id"], kind.mark_of(doc), state_id=link_of(doc), **traits)


class _Reader:
    def __init__(self, view: View[Catalog], state: TerraformState) -> None:
        self.view, self.state = view, state
        subnets = view.catalog.subnets
        self._choices = Counter((path_of(d["network"]), name_of(d["region"])) for d in subnets)
        self._reserved = {d.get("address"): d for d in view.listing.docs("floating_ip").values()}

    def server(self, entry: StateEntry, doc: Doc) -> DiscoveredServer:
        seen, given = Servers.resource_of(doc, Address("", "server"), self.view), entry.values
        listed, account = given.get("metadata") or {}, seen.service_account
        keys = defaultdict(list)
        for line in sorted(seen.ssh_keys):
            if (match := _KEY_LINE.fullmatch(line)) and line in listed.get(SSH_KEYS, ""):
                keys[match[1]].append(match[2])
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
            "tags": sorted(seen.tags & set(given.get("tags") or ())) or None,
            "labels": {k: v for k, v in seen.labels.items() if k in (given.get("labels") or ())}
            or None,
            "metadata": {key: text for key, text in seen.metadata.items() if key in listed} or None,
            "ssh_keys": {user: own[0] if len(own) == 1 else own for user, own in keys.items()}
            or None,
            "service_account": account
            and {"email": account.email, "scopes": sorted(account.scopes)},
            "spot": seen.spot or None,
            "power_state": None if seen.running else "stopped",
            "gpus": {"type": gpus.type.id, "count": gpus.cards} if gpus else None,
            **{name: value for name, value in passed.items() if value != _USUAL.get(name)},
        }
        server = DiscoveredServer(entry, candidate(Servers, "", doc), settings)
        if USER_DATA in listed:
            server.withheld.append("user_data")
        if given.get("metadata_startup_script"):
            server.withheld.append("metadata.startup-script")
        server.unspoken = [name for name in _UNSPOKEN if given.get(name)]
        server.unspoken += [] if seen.image else ["boot disk without an image"]
        self._addresses(server, doc, seen.floating_ip)
        self._volumes(server, doc)
        boot = disk_at(self.view, boot_disk(doc).get("source", ""))
        if seen.keeps_boot_disk and boot and link_of(boot) in self.state.of(Volumes.terraform.type):
            server.settings["boot_volume"]["delete_on_termination"] = False
            server.parts.append(candidate(BootVolumes, "", boot))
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
        elif link_of(held) in self.state.of(FloatingIps.terraform.type):
            server.parts.append(candidate(FloatingIps, "", held))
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
            entry = self.state.of(Volumes.terraform.type).get(path)
            key = unique(word(entry.name if entry else device), volumes)
            volumes[key] = {"id": name_of(path), "device": device}
            if entry:
                size, type_ = int(disk["sizeGb"]), name_of(disk["type"])
                more = passthrough.to_settings(Volumes.resource, disk, "volumes")
                volumes[key] = {"size": size, "type": type_, "device": device, **more}
                asked = {"iops": "provisioned_iops", "throughput": "provisioned_throughput"}
                seen = Volumes.resource_of(disk, Address("", ""), self.view)
                for name, argument in asked.items():
                    if entry.values.get(argument) and type_ in TUNABLE[name]:
                        volumes[key][name] = getattr(seen, name)
                if seen.snapshot and entry.values.get("snapshot"):
                    volumes[key]["snapshot"] = short(self.view.catalog, seen.snapshot.id)
                hints = {"size": size, "type": Lookup(type_)}
                server.parts.append(candidate(Volumes, key, disk, hints=hints))
        server.settings["volumes"] = volumes or None
