"""Server groups. Nova gives them nothing but a name, so the name is the mark."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import ApiKind
from fleetform.clouds.openstack.service import Json
from fleetform.engine.calls import CloudError
from fleetform.model import marks
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, State, replaces
from fleetform.spec.node import Node

KIND = "server_group"
_SOFT_POLICIES = 15


@dataclass(frozen=True, kw_only=True)
class ServerGroup(Resource):
    setting: ClassVar[str] = "server_group"

    policy: str = replaces()

    def usage(self) -> dict[str, int]:
        return {"server groups": 1}


class ServerGroups(ApiKind[ServerGroup]):
    kinds, path, singular = (KIND,), "/os-server-groups", "server_group"
    marked_field, version = "name", _SOFT_POLICIES

    def desire(self, node: Node) -> ServerGroup | None:
        """The policy is part of the address: old and new groups coexist while nodes roll."""
        if not (wanted := settings_of(node).server_group):
            return None
        if wanted.per == "node":
            address = Address(node.key, KIND, wanted.policy)
        else:
            address = Address("", KIND, f"{node.group or '@nodes'}/{wanted.policy}")
        return ServerGroup(address=address, policy=wanted.policy)

    async def list_all(self) -> list[Json]:
        """This list has no `next` links, and operators choose the size of its pages."""
        groups: dict[str, Json] = {}
        while True:
            page = await self._list(offset=len(groups))
            if all(raw["id"] in groups for raw in page):
                return list(groups.values())
            groups |= {raw["id"]: raw for raw in page}

    def read(self, raw: Json, mark: Mark) -> Observed[ServerGroup]:
        group = ServerGroup(address=mark.address, policy=raw["policies"][0])
        return Observed(
            resource=group, id=raw["id"], mark=mark, attached=bool(raw["members"]), raw=raw
        )

    async def create(self, desired: ServerGroup, mark: Mark) -> Observed[ServerGroup]:
        body = {"name": marks.to_text(mark), "policies": [desired.policy]}
        return await self.post(body, version=self.version)

    async def write_mark(self, found: Observed[ServerGroup], mark: Mark | None) -> None:
        raise CloudError("Nova cannot rename a server group, so its mark cannot change")

    def check(self, change: Change) -> Iterator[Problem]:
        yield from super().check(change)
        assert isinstance(change.desired, ServerGroup)
        if change.desired.policy.startswith("soft") and self.service.newest < _SOFT_POLICIES:
            cause = f"It needs Nova 2.{_SOFT_POLICIES}, and this is 2.{self.service.newest}."
            yield Problem(f"This cloud has no {change.desired.policy}", cause, "Use a hard policy.")

    async def delete(self, found: Observed[ServerGroup]) -> None:
        """Nova would delete a group with members, and they could never join another."""
        raw = await self.fetch_one(found.id)
        if raw and any(map(self._is_foreign, raw["members"])):
            return self.forget(found.id)
        return await super().delete(found)

    def let_go_of_released(self) -> None:
        """A group cannot lose its mark, so it stops being ours when only others are in it."""
        for group in list(self.ours.values()):
            if group.raw["members"] and all(map(self._is_foreign, group.raw["members"])):
                self.forget(group.id)
                self.raw[group.id] = group.raw

    def _is_foreign(self, server: str) -> bool:
        return server in self.cloud.servers.raw and server not in self.cloud.servers.ours

    def joined_by(self, mark: Mark) -> list[Address]:
        """Return the group of ours that a server's mark names."""
        role, node = mark.notes.get(KIND, ""), mark.address.node
        key = role.removeprefix(f"{KIND}/")
        return [Address(owner, KIND, key) for owner in ("", node)] if key != role else []

    def broken_promises(self) -> Iterator[str]:
        """Nova's schedulers can race, so compare the hosts afterwards."""
        servers = self.cloud.servers.ours
        joined = {id_ for group in self.ours.values() for id_ in group.raw["members"]}
        if strays := sorted(
            server.address.node
            for server in servers.values()
            if server.state is State.READY
            and self.joined_by(server.mark)
            and server.id not in joined
        ):
            yield (
                f"The server group of {', '.join(strays)} was deleted, and a server joins one "
                "only at boot. Use `fleetform apply --replace NODE` to put it back."
            )
        for group in self.ours.values():
            members = [servers[id_] for id_ in group.raw["members"] if id_ in servers]
            hosts = [host for server in members if (host := server.raw.get("hostId"))]
            if group.resource.policy == "anti-affinity" and len(set(hosts)) < len(hosts):
                nodes = [s.address.node for s in members if hosts.count(s.raw.get("hostId")) > 1]
                yield (
                    f"{', '.join(sorted(nodes))} share a host despite anti-affinity. "
                    "Move one with `fleetform apply --replace NODE`."
                )
