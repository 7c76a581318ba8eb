"""A state's instances as settings and parts. The state says which they are; Compute says what."""

import re
from collections import Counter, defaultdict
from typing import Any

from fleetform.clouds.gcp import instance
from fleetform.clouds.gcp.cloud import Google
from fleetform.clouds.gcp.kind import ComputeKind
from fleetform.clouds.gcp.names import Doc, name_of, path_of
from fleetform.clouds.gcp.terraform.forms import FORMS
from fleetform.clouds.gcp.terraform.lookups import short
from fleetform.clouds.terraform import (
    Body,
    Candidate,
    DiscoveredServer,
    Discovery,
    Export,
    StateEntry,
    TerraformState,
    unique,
    word,
)
from fleetform.model.address import Address, Lookup

_UNSPOKEN = (
    *("can_ip_forward", "guest_accelerator", "hostname", "resource_policies", "min_cpu_platform"),
    *("deletion_protection", "confidential_instance_config", "advanced_machine_features"),
)
_KEY_LINE = re.compile(r"([A-Za-z0-9_.-]{1,63}):((?:ssh|ecdsa|sk)-\S+\s+\S.*)")


async def survey(cloud: Google, state: TerraformState) -> Discovery:
    project = cloud.api.project
    docs = {doc["id"]: doc for doc in await cloud.api.pages(f"{project}/{cloud.servers.listing}")}
    reader = _Reader(cloud, state, await cloud.api.pages(f"{project}/aggregated/subnetworks"))
    # By number, since an instance of the same name may have taken its place.
    entries = {e.values.get("instance_id"): e for e in state.of(FORMS["server"].type).values()}
    servers = [reader.server(entry, docs[id_]) for id_, entry in entries.items() if id_ in docs]
    notes = []
    if any("forwarding_rule" in entry.type for entry in state.entries):
        notes.append("Balancers are left to Terraform. Their backends do not follow a rebuild.")
    return Discovery({}, servers, notes)


class _Reader:
    def __init__(self, cloud: Google, state: TerraformState, subnets: list[Doc]) -> None:
        self.cloud, self.state, self._names = cloud, state, Export(cloud, {})
        self._choices = Counter(
            (path_of(doc["network"]), name_of(doc["region"])) for doc in subnets
        )

    def _part(self, kind: str, key: str, doc: Doc, **traits: Any) -> Candidate:
        collection = self.cloud.kinds[kind]
        assert isinstance(collection, ComputeKind)
        path = path_of(doc["selfLink"])
        return Candidate(kind, key, doc["id"], collection.mark_of(doc), state_id=path, **traits)

    def server(self, entry: StateEntry, doc: Doc) -> DiscoveredServer:
        seen, given = instance.read(self.cloud, doc, Address("", "server")), entry.values
        listed, account = given.get("metadata") or {}, seen.service_account
        keys = defaultdict(list)
        for line in sorted(seen.ssh_keys):
            if (match := _KEY_LINE.fullmatch(line)) and line in listed.get(instance.SSH_KEYS, ""):
                keys[match[1]].append(match[2])
        image = seen.image.id.split("/") if seen.image else ["", "unknown", "unknown"]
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
        }
        server = DiscoveredServer(entry, self._part("server", "", doc), settings)
        if instance.USER_DATA in listed:
            server.withheld.append("user_data")
        if given.get("metadata_startup_script"):
            server.withheld.append("metadata.startup-script")
        server.unspoken = [name for name in _UNSPOKEN if given.get(name)]
        server.unspoken += [] if seen.image else ["boot disk without an image"]
        self._addresses(server, doc, seen.floating_ip)
        self._volumes(server, doc)
        return server

    def _nic(self, nic: Doc) -> Body:
        subnet, network = path_of(nic["subnetwork"]), path_of(nic["network"])
        if self._choices[network, subnet.split("/")[3]] == 1:
            return {"network": short(self._names, network)}
        return {"subnet": short(self._names, subnet)}

    def _is_in_state(self, kind: str, doc: Doc | None) -> bool:
        return doc is not None and path_of(doc["selfLink"]) in self.state.of(FORMS[kind].type)

    def _addresses(self, server: DiscoveredServer, doc: Doc, public: Any) -> None:
        """A reservation of a private address stays with Terraform, and the node borrows it."""
        if not public:
            return
        index = int(public.nic.removeprefix("nic"))
        ip = doc["networkInterfaces"][index]["accessConfigs"][0].get("natIP", "")
        wanted: Body = {"nic": index or None}
        if not (held := self.cloud.catalog.reservation(ip)):
            wanted = wanted | {"ephemeral": True} if index else "ephemeral"  # type: ignore[assignment]
        elif self._is_in_state("floating_ip", held):
            server.parts.append(self._part("floating_ip", "", held))
        else:
            wanted["address"] = ip
        server.settings["floating_ip"] = True if wanted == {"nic": None} else wanted

    def _volumes(self, server: DiscoveredServer, doc: Doc) -> None:
        volumes: Body = {}
        for attached in instance.data_disks(doc):
            path = path_of(attached["source"])
            entry, disk = (
                self.state.of(FORMS["volume"].type).get(path),
                self.cloud.catalog.disks.get(path),
            )
            key = unique(word(entry.name if entry else attached["deviceName"]), volumes)
            if entry and disk and "zone" in disk and len(disk.get("users", ())) == 1:
                size, type_ = int(disk["sizeGb"]), name_of(disk["type"])
                volumes[key] = {"size": size, "type": type_, "device": attached["deviceName"]}
                hints = {"size": size, "type": Lookup(type_)}
                server.parts.append(self._part("volume", key, disk, hints=hints))
            elif disk and "zone" in disk and len(disk.get("users", ())) == 1:
                volumes[key] = {"id": name_of(path), "device": attached["deviceName"]}
        server.settings["volumes"] = volumes or None
