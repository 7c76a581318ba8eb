"""Listeners: a balancer's ports."""

from collections.abc import Collection
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView, ref
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import AwsExport, foreign_tags
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import ElbKind
from fleetform.clouds.aws.tags import tag_list
from fleetform.clouds.terraform import Attr, Body, Pinned, TerraformMapping, block
from fleetform.engine.calls import ignore_missing
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark, to_tags
from fleetform.model.resource import (
    BalancerResource,
    Observed,
    replaces,
    updates,
)
from fleetform.spec.fleet import Fleet

IDLE_TIMEOUT = "tcp.idle_timeout.seconds"
USUAL_IDLE_TIMEOUT = 350


@dataclass(frozen=True, kw_only=True)
class Listener(BalancerResource, Taggable):
    """Its key is BALANCER/ENTRY."""

    balancer: Ref = replaces(terraform="load_balancer_arn")
    port: int = replaces()
    protocol: str = replaces()
    pool: Ref | str = replaces()
    idle_timeout: int = updates(0, effect=NONE, shared=True, terraform="tcp_idle_timeout_seconds")

    def claims(self) -> tuple[str, ...]:
        return (port_claim(self.port, self.address.key.partition("/")[0]),)


def port_claim(port: int, balancer: str) -> str:
    return f"port {port} of {balancer}"


async def listeners_of(client: Client, balancer: str) -> list[Doc]:
    with ignore_missing():
        return await client.pages("elb:DescribeListeners", "Listeners", LoadBalancerArn=balancer)
    return []


def _arguments(export: AwsExport, listener: Listener) -> Body:
    assert isinstance(listener.pool, Address)
    return {
        "port": Pinned(listener.port),
        "protocol": listener.protocol.upper(),
        "default_action": block(type="forward", target_group_arn=Attr(listener.pool)),
    }


class Listeners(ElbKind[Listener]):
    name, resource, id_key = "listener", Listener, "ListenerArn"
    terraform = TerraformMapping(
        "aws_lb_listener", arguments=_arguments, ignored_after_import=foreign_tags
    )

    @classmethod
    async def describe(
        cls, client: Client, listing: Listing, ids: Collection[str] | None = None
    ) -> list[Doc]:
        docs: list[Doc] = []
        for arn in list(listing.marks("load_balancer")):
            stem = arn.replace(":loadbalancer/", ":listener/")
            if ids is None or any(id_.startswith(stem) for id_ in ids):
                docs += await listeners_of(client, arn)
        await cls.add_tags(client, docs, ids)
        return docs

    @classmethod
    async def complete(cls, client: Client, fleet: Fleet, ours: list[tuple[Doc, Mark]]) -> None:
        """Attributes take a request each, so they are read only where we have set one."""
        for doc, mark in ours:
            if "idle_timeout" in mark.notes:
                action = "elb:DescribeListenerAttributes"
                doc |= await client.optional(action, ListenerArn=cls.id_of(doc))

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Listener]:
        pool = next((each.get("TargetGroupArn") for each in doc.get("DefaultActions", [])), None)
        attributes = {each["Key"]: each["Value"] for each in doc.get("Attributes", [])}
        listener = Listener(
            address=mark.address,
            balancer=ref(view, doc["LoadBalancerArn"]),
            port=doc["Port"],
            protocol=doc["Protocol"].lower(),
            pool=ref(view, pool) if pool else "",
            idle_timeout=int(attributes.get(IDLE_TIMEOUT, 0)),
        )
        return cls.observed(listener, doc, mark, view)

    async def create(self, desired: Listener, mark: Mark) -> str:
        assert not isinstance(desired.pool, str)
        reply = await self.create_named(
            "elb:CreateListener",
            LoadBalancerArn=self.run.id_of(desired.balancer),
            Protocol=desired.protocol.upper(),
            Port=desired.port,
            DefaultActions=[{"Type": "forward", "TargetGroupArn": self.run.id_of(desired.pool)}],
            Tags=tag_list({**desired.default_tags, **to_tags(mark)}),
        )
        return await self.checked(reply["Listeners"][0], mark)

    async def change(self, update: Update[Listener]) -> None:
        seconds = str(update.desired.idle_timeout or USUAL_IDLE_TIMEOUT)
        action, attributes = "elb:ModifyListenerAttributes", tag_list({IDLE_TIMEOUT: seconds})
        await self.client.write(action, ListenerArn=update.found.id, Attributes=attributes)

    async def delete(self, found: Observed[Listener]) -> None:
        await self.client.remove("elb:DeleteListener", ListenerArn=found.id)
