"""Describes instances that no Terraform state holds as if one did, and the fleet's balancers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fleetform.clouds.gcp.balancer_discovery import endpoints_of
from fleetform.clouds.gcp.build.balancers import IDLE_SECONDS
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.documents import data_disks, link_of
from fleetform.clouds.gcp.kinds.floating_ip import FloatingIps
from fleetform.clouds.gcp.kinds.listener import Listeners
from fleetform.clouds.gcp.kinds.load_balancer import Balancers
from fleetform.clouds.gcp.kinds.server.document import SSH_KEYS, USER_DATA
from fleetform.clouds.gcp.kinds.server.kind import Servers
from fleetform.clouds.gcp.kinds.volume import Volumes
from fleetform.clouds.gcp.names import name_of, path_of
from fleetform.clouds.marked_balancers import health_of, marked_balancers
from fleetform.clouds.shared import own_keys
from fleetform.clouds.terraform import (
    Body,
    Chosen,
    DiscoveredBalancers,
    DiscoveredServer,
    StateEntry,
    entry_of,
)
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.resource import Observed


def as_state(view: View[Catalog], chosen: Chosen) -> Iterator[StateEntry]:
    listing = view.listing
    for id_, doc in listing.docs("server").items():
        if not chosen(doc["name"], mark := Servers.mark_of(doc)):
            continue
        seen = Servers.resource_of(doc, Address("", "server"), view)
        metadata = own_keys(view, mark, "metadata", seen.metadata)
        metadata[SSH_KEYS] = "\n".join(own_keys(view, mark, "ssh_keys", seen.ssh_keys))
        if any(item["key"] == USER_DATA for item in doc["metadata"].get("items", ())):
            metadata[USER_DATA] = ""
        yield entry_of(
            Servers.terraform,
            doc["name"],
            link_of(doc),
            instance_id=id_,
            metadata=metadata,
            labels=own_keys(view, mark, "labels", seen.labels),
            tags=own_keys(view, mark, "tags", seen.tags),
        )
        for address in listing.docs("floating_ip").values():
            is_its = link_of(doc) in map(path_of, address.get("users", ()))
            if is_its and (not mark or listing.address(address["id"])):
                yield entry_of(FloatingIps.terraform, "", link_of(address))
        for disk in data_disks(doc):
            if (own := listing.address(path := path_of(disk["source"]))) or not mark:
                yield entry_of(Volumes.terraform, own.key if own else disk["deviceName"], path)


async def leading_to(
    client: Client, view: View[Catalog], servers: list[StateEntry]
) -> list[StateEntry]:
    """Return the addresses that forward to any unmarked one of these servers, with their rules."""
    docs, groups = view.listing.docs, set[str]()
    own = (docs("server")[server.values["instance_id"]] for server in servers)
    names = {(doc["zone"], doc["name"]) for doc in own if not Servers.mark_of(doc)}
    for group in docs("endpoint_group").values() if names else ():
        endpoints = await endpoints_of(client, group) if "zone" in group else ()
        if names & {(group["zone"], name_of(each.get("instance", ""))) for each in endpoints}:
            groups.add(group["selfLink"])
    services = {
        doc["selfLink"]
        for doc in docs("backend").values()
        if any(each["group"] in groups for each in doc.get("backends", ()))
    }
    proxies = {doc["selfLink"] for doc in docs("proxy").values() if doc.get("service") in services}
    ips = {doc["IPAddress"] for doc in docs("listener").values() if doc.get("target") in proxies}
    held = (doc for doc in docs("load_balancer").values() if doc.get("address") in ips)
    rules = (doc for doc in docs("listener").values() if doc["IPAddress"] in ips)
    return [entry_of(Balancers.terraform, doc["name"], link_of(doc)) for doc in held] + [
        # Any of them may be a node's own port.
        replace(entry_of(Listeners.terraform, doc["name"], link_of(doc)), index=0)
        for doc in rules
    ]


def balancers(view: View[Catalog], nodes: Mapping[str, DiscoveredServer]) -> DiscoveredBalancers:
    def place_of(listener: Observed[Any]) -> Body:
        held = listener.resource.balancer
        return {"floating_ip": True if isinstance(held, Address) else {"address": str(held)}}

    def settings_of(listener: Observed[Any], member: Observed[Any]) -> Body:
        backend = view.live[listener.address._replace(kind="backend")].resource
        check = view.live[backend.health_check].resource
        return {
            "target_port": int(member.address.key.rpartition("/")[2]),
            "idle_timeout": None if backend.idle_timeout == IDLE_SECONDS else backend.idle_timeout,
            "health": health_of(check.path, check.port),
        }

    return marked_balancers(view, nodes, place_of, settings_of)
