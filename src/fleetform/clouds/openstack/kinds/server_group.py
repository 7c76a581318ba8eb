"""Server groups. Nova gives them nothing but a name, so the name is the mark."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import marked_in
from fleetform.clouds.openstack.endpoints import SERVER_GROUPS, SOFT_POLICIES
from fleetform.clouds.openstack.kinds.base import OpenStackKind
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.terraform import Body, Export, TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Listing
from fleetform.engine.observation import Observation, View
from fleetform.model import marks
from fleetform.model.address import Address
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, State, replaces
from fleetform.spec.node import Node

KIND = "server_group"


@dataclass(frozen=True, kw_only=True)
class ServerGroup(Resource):
    removal = NONE
    setting: ClassVar[str] = "server_group"

    policy: str = replaces()

    size: int = 0  # How many nodes the file puts in it.

    def usage(self) -> dict[str, int]:
        return {"server groups": 1}


def build_server_group(node: Node) -> ServerGroup | None:
    """The policy is part of the address: old and new groups coexist while nodes roll."""
    if not (wanted := settings_of(node).server_group):
        return None
    if wanted.per == "node":
        address = Address(node.key, KIND, wanted.policy)
    else:
        address = Address("", KIND, f"{node.group or '@nodes'}/{wanted.policy}")
    return ServerGroup(address=address, policy=wanted.policy)


def joined_by(mark: Mark) -> list[Address]:
    """Return the addresses that the group named in a server's mark may have."""
    role, node = mark.notes.get(KIND, ""), mark.address.node
    key = role.removeprefix(f"{KIND}/")
    return [Address(owner, KIND, key) for owner in ("", node)] if key != role else []


def foreign_members(listing: Listing, group: Json) -> list[str]:
    servers, ours = listing.docs("server"), listing.marks("server")
    return [id_ for id_ in group["members"] if id_ in servers and id_ not in ours]


def broken_promises(view: View[Catalog]) -> Iterator[str]:
    """Nova's schedulers can race, so compare the hosts afterwards."""
    servers = {each.id: each for address, each in view.live.items() if address.kind == "server"}
    groups = [raw for raw, _ in view.listing.ours(KIND)]
    joined = {id_ for group in groups for id_ in group["members"]}
    if strays := sorted(
        server.address.node
        for server in servers.values()
        if server.state is State.READY and joined_by(server.mark) and server.id not in joined
    ):
        yield (
            f"The server group of {', '.join(strays)} was deleted, and a server joins one "
            "only at boot. Use `fleetform apply --replace NODE` to put it back."
        )
    for group in groups:
        members = [servers[id_] for id_ in group["members"] if id_ in servers]
        hosts = [host for server in members if (host := server.raw.get("hostId"))]
        if group["policies"][0] == "anti-affinity" and len(set(hosts)) < len(hosts):
            nodes = [s.address.node for s in members if hosts.count(s.raw.get("hostId")) > 1]
            yield (
                f"{', '.join(sorted(nodes))} share a host despite anti-affinity. "
                "Move one with `fleetform apply --replace NODE`."
            )


def _arguments(export: Export[Catalog], group: ServerGroup) -> Body:
    words = (export.view.fleet.name, group.address.node, *re.split("[/@]", group.address.key))
    return {"name": "-".join(filter(None, words)), "policies": [group.policy]}


class ServerGroups(OpenStackKind[ServerGroup]):
    name, resource, endpoint = KIND, ServerGroup, SERVER_GROUPS
    mark_is_fixed = True
    terraform = TerraformMapping(
        "openstack_compute_servergroup_v2",
        arguments=_arguments,
        ignored_after_import=marked_in("name"),
        release_note="Nova cannot rename a server group, so the names of the fleet's keep the "
        "mark. fleetform leaves such a group alone for as long as other servers are in it.",
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[ServerGroup]:
        group = ServerGroup(address=mark.address, policy=raw["policies"][0])
        return Observed(
            resource=group, id=raw["id"], mark=mark, attached=bool(raw["members"]), raw=raw
        )

    @classmethod
    def check(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        yield from super().check(change, view)
        newest = view.catalog.nova_version
        assert isinstance(change.desired, ServerGroup)
        what, size = f"servers in {change.address}", change.desired.size
        yield from view.catalog.exceeding("maxServerGroupMembers", size, what, None)
        if change.desired.policy.startswith("soft") and newest < SOFT_POLICIES:
            cause = f"It needs Nova 2.{SOFT_POLICIES}, and this is 2.{newest}."
            yield Problem(f"This cloud has no {change.desired.policy}", cause, "Use a hard policy.")

    async def create(self, desired: ServerGroup, mark: Mark) -> Observed[ServerGroup]:
        body = {"name": marks.to_text(mark), "policies": [desired.policy]}
        return await self.post(body)

    async def write_mark(self, found: Observed[ServerGroup], mark: Mark | None) -> None:
        raise CloudError("Nova cannot rename a server group, so its mark cannot change")

    async def delete(self, found: Observed[ServerGroup]) -> None:
        """Nova would delete a group with members, and they could never join another."""
        raw = await self.fetch_one(found.id)
        if not (raw and foreign_members(self.run.listing, raw)):
            await super().delete(found)
