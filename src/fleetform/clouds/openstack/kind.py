"""What OpenStack's kinds have in common: listing, polling and marks in descriptions."""

import asyncio
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from fleetform.clouds.openstack.service import Json, Service
from fleetform.engine.cloud import Kind, R
from fleetform.engine.poller import Poller
from fleetform.model import marks
from fleetform.model.address import Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

TEXT_LIMIT = 255


class ApiKind(Kind[R]):
    """A collection of one service. Unless a kind says otherwise, the description bears its mark."""

    kinds: ClassVar[tuple[str, ...]]  # The values of Address.kind that it serves.
    path: ClassVar[str]
    singular: ClassVar[str]
    listing: ClassVar[str] = ""  # What follows the path in a list with details.
    marked_field: ClassVar[str] = "description"
    version: ClassVar[int] = 0

    def __init__(self, cloud: "OpenStack", service: Service) -> None:
        super().__init__(cloud.calls)
        self.cloud, self.service = cloud, service
        # The latest sight of everything in the project, ours or not, by id.
        self.raw: dict[str, Json] = {}
        self.ours: dict[str, Observed[R]] = {}
        self.by_node: dict[str, dict[str, Observed[R]]] = defaultdict(dict)
        self._watcher = Poller(self._fetch, self.timing)

    @abstractmethod
    def read(self, raw: Json, mark: Mark) -> Observed[R]:
        """Interpret one of ours."""

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        """Return what a resource that is not ours keeps from us; see Resource.claims."""
        return ()

    def mark_of(self, raw: Json) -> Mark | None:
        return self.cloud.assumed.get(raw["id"]) or marks.from_text(raw.get(self.marked_field))[0]

    async def list_all(self) -> list[Json]:
        return await self._list(project_id=self.cloud.project_id)

    def absorb(self, raws: Iterable[Json], *, whole: bool = False) -> dict[str, Observed[R]]:
        """Take in what the cloud said, and return the part that is ours."""
        if whole:
            raws = list(raws)
            self.raw = {raw["id"]: raw for raw in raws}
            self.ours, self.by_node = {}, defaultdict(dict)
        fresh = {}
        for raw in raws:
            self.raw[raw["id"]] = raw
            mark = self.mark_of(raw)
            if mark and mark.fleet == self.cloud.fleet.name and mark.address.kind in self.kinds:
                fresh[raw["id"]] = self.by_node[mark.address.node][raw["id"]] = self.read(raw, mark)
        self.ours |= fresh
        return fresh

    def forget(self, id_: str) -> None:
        self.raw.pop(id_, None)
        if found := self.ours.pop(id_, None):
            del self.by_node[found.address.node][id_]

    def ref(self, id_: str) -> Ref:
        return self.ours[id_].address if id_ in self.ours else Lookup(id_)

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[R]]:
        raws = await self._fetch(ids)
        return {id_: self.ours[id_] for id_ in raws if id_ in self.ours}

    async def watch(self, id_: str, until: Callable[[Json | None], bool], what: str) -> Json | None:
        """Wait on the cloud's own document, of ours or of something borrowed."""
        return await self._watcher.wait(id_, until, what)

    async def fetch_one(self, id_: str) -> Json | None:
        return await self.service.find(f"{self.path}/{id_}", self.singular, version=self.version)

    async def post(self, body: Json, **extra: Any) -> Observed[R]:
        """Create, where the reply shows the whole resource."""
        raw = (await self.service.post(self.path, {self.singular: body}, **extra))[self.singular]
        return self.absorb([raw])[raw["id"]]

    async def put(self, id_: str, body: Json) -> None:
        await self.service.put(f"{self.path}/{id_}", {self.singular: body})

    async def delete(self, found: Observed[R]) -> None:
        await self.service.delete(f"{self.path}/{found.id}")
        self.forget(found.id)

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        rest = marks.from_text(found.raw.get(self.marked_field))[1]
        await self.put(found.id, {self.marked_field: marks.to_text(mark, rest)})

    def check(self, change: Change) -> Iterator[Problem]:
        desired, found = change.desired, change.found
        assert desired
        mark = self.cloud.owner.mark(desired)
        if found and not change.removes:
            mark = self.cloud.owner.interim_mark(desired, found)
        text = marks.to_text(mark, getattr(desired, "description", None) or "")
        if len(text) > TEXT_LIMIT:
            node = self.cloud.nodes.get(change.address.node)
            yield Problem(
                f"The {self.marked_field} of {change.address} would be too long",
                f"With its owner mark it has {len(text)} characters, and OpenStack takes 255.",
                "Shorten its description or the names in its address, or list fewer items on it.",
                node.locate(desired.setting) if node else None,
            )

    async def _list(self, **query: Any) -> list[Json]:
        key = f"{self.singular}s"
        return await self.service.list(self.path + self.listing, key, version=self.version, **query)

    async def _fetch(self, ids: Collection[str] | None) -> dict[str, Json]:
        """Ask for a few by id, and for many with a list."""
        if ids is not None and len(ids) <= 3:
            raws = [raw for raw in await asyncio.gather(*map(self.fetch_one, ids)) if raw]
        else:
            raws = await self.list_all()
        present = {raw["id"]: raw for raw in raws if ids is None or raw["id"] in ids}
        self.absorb(present.values())
        return present


def given(body: Mapping[str, Any]) -> Json:
    """Return a request body without what is unset."""
    return {key: value for key, value in body.items() if value is not None}


def hints(model: Any) -> Json:
    """Return scheduler hints as Nova and Cinder take them."""
    if model is None:
        return {}
    values: Json = model.model_dump(mode="json", exclude_defaults=True)
    return {**values.pop("additional_properties", {}), **values}
