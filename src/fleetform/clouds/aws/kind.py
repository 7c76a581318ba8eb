"""What the kinds share: tagged resources, listed in bulk."""

import secrets
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from fleetform.clouds.aws.api import FILTER_VALUES, Doc
from fleetform.clouds.aws.tags import FLEET_FILTER, split, tag_list, tags_of, unique_name
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Kind, R, Update
from fleetform.model.address import Address
from fleetform.model.marks import TAG_PREFIX, Mark, to_tags
from fleetform.model.resource import Observed, State
from fleetform.model.values import digest

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws


class Tagged(Kind[R]):
    name: ClassVar[str]  # Address.kind
    id_key: ClassVar[str]

    def __init__(self, cloud: "Aws") -> None:
        super().__init__(cloud.calls)
        self.cloud, self.api = cloud, cloud.api

    @abstractmethod
    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        """Return at least those of `ids` that exist, marked or not; for None, the fleet's."""

    @abstractmethod
    def read(self, doc: Doc, mark: Mark) -> Observed[R]: ...

    @abstractmethod
    async def retag(self, id_: str, put: Mapping[str, str], drop: Collection[str]) -> None: ...

    async def complete(self, docs: list[Doc]) -> None:
        """Add to our own resources' documents what the listing does not show."""

    def mark_of(self, doc: Doc) -> Mark | None:
        mark = self.cloud.assumed.get(doc[self.id_key]) or split(doc)[0]
        ours = mark and mark.fleet == self.cloud.fleet.name and mark.address.kind == self.name
        return mark if ours else None

    def among(self, docs: Iterable[Doc]) -> list[tuple[Doc, Mark]]:
        """Pick out ours, and remember their ids for what refers to them."""
        ours = [(doc, mark) for doc in docs if (mark := self.mark_of(doc))]
        self.cloud.addresses.update((doc[self.id_key], mark.address) for doc, mark in ours)
        return ours

    async def read_all(self, ours: list[tuple[Doc, Mark]]) -> list[Observed[R]]:
        await self.complete([doc for doc, _ in ours])
        return [self.read(doc, mark) for doc, mark in ours]

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[R]]:
        docs = (doc for doc in await self.fetch(ids) if ids is None or doc[self.id_key] in ids)
        return {found.id: found for found in await self.read_all(self.among(docs))}

    def found(self, resource: R, doc: Doc, mark: Mark, **more: Any) -> Observed[R]:
        more.setdefault("state", State.READY)
        return Observed(resource=resource, id=doc[self.id_key], mark=mark, raw=doc, **more)

    async def update(self, update: Update[R]) -> None:
        """Listings show a change late. Give them a while, or the engine would make it again."""

        def shown(found: Observed[R]) -> bool:
            diffs = self.cloud.owner.differences(update.desired, found)
            return found.mark == update.mark and all(diff.rule.replaces for diff in diffs)

        await super().update(update)
        with suppress(CloudError):
            await self.wait(update.found.id, shown, "show the change", 3 * self.timing.settle)

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        new = to_tags(mark)
        old = {*to_tags(found.mark), *tags_of(found.raw or {})}
        stale = sorted(key for key in old - new.keys() if key.startswith(TAG_PREFIX))
        # Emptying the stale tags in the same request makes the change of mark one step.
        await self.retag(found.id, dict.fromkeys(stale, "") | new if mark else {}, stale)

    def cloud_name(self, address: Address, length: int = 255) -> str:
        return unique_name(self.cloud.owner.salt, self.cloud.fleet.name, address, length)

    async def create_named(self, action: str, **params: Any) -> Doc:
        """Create under a unique name. If that is taken, it is by our own, not yet listed."""
        try:
            return await self.api.create(action, **params)
        except CloudError as error:
            if "Duplicate" in str(error.code):
                error.failure = Failure.UNSURE
            raise


class Ec2Kind(Tagged[R]):
    action: ClassVar[str]
    key: ClassVar[str]
    id_filter: ClassVar[str]

    def __init__(self, cloud: "Aws") -> None:
        super().__init__(cloud)
        self._run = secrets.token_hex(8)

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        if ids is not None and len(ids) <= FILTER_VALUES:
            return await self.where(self.id_filter, ids)
        docs = await self.where(FLEET_FILTER, [self.cloud.fleet.name])
        assumed = {
            id_ for id_, mark in self.cloud.assumed.items() if mark.address.kind == self.name
        }
        return docs + await self.where(self.id_filter, assumed - {doc[self.id_key] for doc in docs})

    async def where(self, name: str, values: Iterable[str]) -> list[Doc]:
        return await self.api.where(self.action, self.key, name, values)

    async def retag(self, id_: str, put: Mapping[str, str], drop: Collection[str]) -> None:
        if put:
            await self.api.write("ec2:CreateTags", Resources=[id_], Tags=tag_list(put))
        if drop:
            keys = [{"Key": key} for key in drop]
            await self.api.write("ec2:DeleteTags", Resources=[id_], Tags=keys)

    async def create_once(self, action: str, address: Address, **params: Any) -> Doc:
        """Create under a client token that lasts for this run.

        An older token could bring back an interface or a volume that has since been deleted,
        which looks just like one that listings do not show yet.
        """
        token = digest([str(address), params], self._run, 32)
        return await self.api.create(action, ClientToken=token, **params)


class ElbKind(Tagged[R]):
    """These have no tag filter: each is listed, and its tags are read twenty at a time."""

    async def with_tags(self, docs: list[Doc], ids: Collection[str] | None) -> list[Doc]:
        by_arn = {doc[self.id_key]: doc for doc in docs if ids is None or doc[self.id_key] in ids}
        arns = list(by_arn)
        for start in range(0, len(arns), 20):
            for each in await self._tags(arns[start : start + 20]):
                by_arn[each["ResourceArn"]]["Tags"] = each.get("Tags", [])
        return list(by_arn.values())

    async def _tags(self, arns: list[str]) -> list[Doc]:
        try:
            reply = await self.api.read("elb:DescribeTags", ResourceArns=arns)
        except CloudError as error:
            if error.failure is not Failure.MISSING:
                raise
            # One that was deleted since the listing fails the request for all.
            return [doc for arn in arns if len(arns) > 1 for doc in await self._tags([arn])]
        return list(reply["TagDescriptions"])

    async def retag(self, id_: str, put: Mapping[str, str], drop: Collection[str]) -> None:
        if put:
            await self.api.write("elb:AddTags", ResourceArns=[id_], Tags=tag_list(put))
        if drop:
            await self.api.write("elb:RemoveTags", ResourceArns=[id_], TagKeys=list(drop))

    async def checked(self, doc: Doc, mark: Mark) -> str:
        """A repeated create succeeds even if what is there is somebody else's."""
        [doc] = await self.with_tags([doc], None)
        if "Tags" in doc and (not (seen := self.mark_of(doc)) or seen.address != mark.address):
            # Unsure, as its tags may only be late.
            message = f"{doc[self.id_key]} is in the way, and is not part of this fleet"
            raise CloudError(message, Failure.UNSURE)
        return str(doc[self.id_key])

    async def optional(self, action: str, **params: Any) -> Doc:
        """Read about something that may have been deleted since it was listed."""
        try:
            return await self.api.read(action, **params)
        except CloudError as error:
            if error.failure is not Failure.MISSING:
                raise
            return {}
