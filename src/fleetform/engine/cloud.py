"""What the engine asks of a cloud."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fleetform.engine.calls import Calls, CloudError
from fleetform.engine.compare import Owner
from fleetform.engine.poller import Poller
from fleetform.model.address import Address, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Change, Diff, Observation, Record
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, State
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Update(Generic[R]):
    desired: R
    found: Observed[R]
    diffs: Mapping[str, Diff]
    interim_mark: Mark
    mark: Mark


class Kind(ABC, Generic[R]):
    """The calls for one kind of resource.

    `create` sends one request, with the mark in it. The engine then waits, compares, and leaves
    the rest (tags, attachments, power) to `update`, just as it would after a crash.
    """

    def __init__(self, calls: Calls) -> None:
        self.timing = calls.timing
        self._poller = Poller(self.poll, calls.timing)
        self._finder = Poller(self._by_address, calls.timing)

    @abstractmethod
    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[R]]:
        """Return, by id, at least those of `ids` that exist; for None, all of the fleet's."""

    @abstractmethod
    async def create(self, desired: R, mark: Mark) -> str | Observed[R]:
        """Return the new resource's id or, to save a poll, the resource itself."""

    @abstractmethod
    async def delete(self, found: Observed[R]) -> None:
        """Detach the resource, delete it, and return when it is gone. Safe to repeat."""

    @abstractmethod
    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        """Replace the mark, or remove it, and change nothing else."""

    async def change(self, update: Update[R]) -> None:
        """Carry out `update.diffs`, which may include fields that only the mark holds."""

    async def update(self, update: Update[R]) -> None:
        """Write the marks around the change, so that a crash forgets nothing that we added."""
        if update.interim_mark != update.found.mark:
            await self.write_mark(update.found, update.interim_mark)
        if update.diffs:
            await self.change(update)
        if update.mark != update.interim_mark:
            await self.write_mark(await self.settled(update.found.id), update.mark)

    def check(self, change: Change) -> Iterable[Problem]:
        """Return why this cloud cannot create or update a resource so. Makes no request."""
        return ()

    def check_removal(self, change: Change) -> Iterable[Problem]:
        """Return why deleting `change.found` would do harm. Makes no request."""
        return ()

    def explain(self, desired: R, found: Observed[R]) -> str:
        """Return why a resource failed, and what may help."""
        return f"the cloud reports {found.status}{f': {found.fault}' if found.fault else ''}"

    async def wait(
        self,
        id_: str,
        until: Callable[[Observed[R]], bool],
        what: str,
        seconds: float | None = None,
    ) -> Observed[R]:
        """Return the resource once `until` holds, or once it has failed."""
        last_seen = time.monotonic()

        def reached(found: Observed[R] | None) -> bool:
            nonlocal last_seen
            if found:
                last_seen = time.monotonic()
                return found.state is State.FAILED or until(found)
            # A new resource may be missing from listings for a while.
            return time.monotonic() - last_seen > max(5, 6 * self.timing.settle)

        if found := await self._poller.wait(id_, reached, what, seconds):
            return found
        raise CloudError(f"{id_} disappeared while we waited for it to {what}")

    async def settled(self, id_: str) -> Observed[R]:
        return await self.wait(id_, lambda found: found.state is State.READY, "be ready")

    async def current(self, id_: str) -> Observed[R] | None:
        return await self._poller.wait(id_, lambda _: True, "be read")

    async def search(self, address: Address) -> Observed[R] | None:
        """Look for what an unanswered create may have made, for as long as that may take."""
        deadline = time.monotonic() + self.timing.settle

        def ended(found: Observed[R] | None) -> bool:
            return found is not None or time.monotonic() > deadline

        return await self._finder.wait(str(address), ended, "be listed")

    async def _by_address(self, _: Collection[str]) -> dict[str, Observed[R]]:
        listed = (await self.poll(None)).values()
        return {str(found.address): found for found in listed if found.state is not State.GOING}

    async def gone(self, id_: str) -> None:
        going = False

        def reached(found: Observed[R] | None) -> bool:
            nonlocal going
            if found and going and found.state is State.FAILED:
                raise CloudError(f"deletion ended in {found.status} {found.fault}".rstrip())
            going = going or (found is not None and found.state is State.GOING)
            return found is None

        await self._poller.wait(id_, reached, "go")


class LockStore(ABC):
    """Marks on empty objects that any member of the project can make. All calls are urgent."""

    # What one record takes of each quota.
    usage: Mapping[str, int] = {}

    @abstractmethod
    async def fetch(self) -> list[Record]:
        """Return the records that bear the fleet's name."""

    @abstractmethod
    async def add(self, mark: Mark) -> None:
        """Make a record. Where names are unique and this address is taken, do nothing."""

    @abstractmethod
    async def rewrite(self, record: Record, mark: Mark) -> None:
        """Replace a record's mark; fail as MISSING if that very record is gone."""

    @abstractmethod
    async def remove(self, record: Record) -> None:
        """Delete that very record, never a successor of the same name. Safe to repeat."""


class Cloud(ABC):
    """One run's connection to one cloud, for one fleet."""

    kinds: Mapping[str, Kind[Any]]  # By Address.kind.
    records: LockStore
    # Outputs that are null unless the user asks for secrets.
    secret_outputs: tuple[str, ...] = ()

    def __init__(self, fleet: Fleet, calls: Calls) -> None:
        self.fleet, self.calls = fleet, calls
        self.owner = Owner(fleet.name, fleet.id or "")
        # Kept current by the engine, from planning on.
        self.nodes: Mapping[str, Node] = {}
        self.live: dict[Address, Observed[Any]] = {}
        # What the plan being applied deletes or replaces.
        self.removing: set[Address] = set()
        # The same by id, which tells a duplicate from the twin that stays.
        self.removals: dict[str, Change] = {}
        # By id, the marks that `adopt` is about to write. `observe` reads them as if written.
        self.assumed: Mapping[str, Mark] = {}
        self._peers: dict[str, Any] | None = None

    @abstractmethod
    async def observe(self) -> Observation:
        """List in bulk. A failed or partial listing raises."""

    @abstractmethod
    def desire(self, nodes: Mapping[str, Node], seen: Observation) -> Iterable[Resource]:
        """Return the resources, each after those that it refers to. Makes no request."""

    @abstractmethod
    async def free_quota(self, names: Collection[str]) -> tuple[Mapping[str, int], list[str]]:
        """Return what is free of the limited quotas, and a warning for each closed to us."""

    @abstractmethod
    def private_ips(self, node: Node) -> list[str]:
        """Return the first address of each NIC that has one, in the file's order."""

    @abstractmethod
    def node_outputs(self, node: Node) -> dict[str, Any]:
        """Return floating_ips, root_volume_id, lb_ports and the cloud's own outputs."""

    @abstractmethod
    def balancer_outputs(self, name: str) -> dict[str, Any] | None:
        """Return at least `address`, if the balancer exists."""

    @abstractmethod
    def close(self) -> None:
        """Drop the connections."""

    def id_of(self, ref: Ref) -> str:
        if not isinstance(ref, Address):
            return ref.id
        if ref not in self.live:
            raise CloudError(f"{ref} does not exist")
        return self.live[ref].id

    def remember(self, address: Address, found: Observed[Any] | None) -> None:
        if found:
            self.live[address] = found
        else:
            self.live.pop(address, None)
        if address.kind != "server":
            self._peers = None

    def peers(self) -> Mapping[str, Any]:
        """Return what `user_data_template` sees of the rest of the fleet."""
        if self._peers is None:
            nodes, groups = {}, defaultdict(list)
            for key, node in self.nodes.items():
                ips = self.private_ips(node)
                peer: dict[str, Any] = {"node": key, "name": node.name, "group": node.group}
                # A missing address stays undefined, so that a template that needs it fails.
                nodes[key] = (
                    peer | {"zone": node.zone, "ips": ips} | ({"ip": ips[0]} if ips else {})
                )
                groups[node.group].append(nodes[key])
            balancers = {name: self.balancer_outputs(name) for name in self.fleet.load_balancers}
            self._peers = {
                "nodes": nodes,
                "groups": {name: groups[name] for name in self.fleet.groups},
                "load_balancers": {name: outputs or {} for name, outputs in balancers.items()},
            }
        return self._peers
