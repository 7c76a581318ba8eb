"""Listeners: a balancer's ports."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.kind import ElbKind
from fleetform.clouds.aws.tags import split, tag_list
from fleetform.engine.cloud import Update
from fleetform.model.address import Ref
from fleetform.model.marks import Mark, to_tags
from fleetform.model.resource import Observed, Resource, replaces, updates

IDLE_TIMEOUT = "tcp.idle_timeout.seconds"
USUAL_IDLE_TIMEOUT = 350


@dataclass(frozen=True, kw_only=True)
class Listener(Resource):
    """Its key is BALANCER/ENTRY."""

    balancer: Ref = replaces()
    port: int = replaces()
    protocol: str = replaces()
    pool: Ref | str = replaces()
    idle_timeout: int = updates(0, shared=True)

    def claims(self) -> tuple[str, ...]:
        return (port_claim(self.port, self.address.key.partition("/")[0]),)


def port_claim(port: int, balancer: str) -> str:
    return f"port {port} of {balancer}"


class Listeners(ElbKind[Listener]):
    name, id_key = "listener", "ListenerArn"
    foreign_ports: Mapping[str, list[int]] = {}  # By balancer.

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        docs: list[Doc] = []
        for arn, address in list(self.cloud.addresses.items()):
            stem = arn.replace(":loadbalancer/", ":listener/")
            wanted = ids is None or any(id_.startswith(stem) for id_ in ids)
            if address.kind == "load_balancer" and wanted:
                docs += await self.of(arn)
        return await self.with_tags(docs, ids)

    async def of(self, balancer: str) -> list[Doc]:
        docs: list[Doc] = []
        marker = None
        while True:
            page = await self.optional(
                "elb:DescribeListeners", LoadBalancerArn=balancer, Marker=marker
            )
            docs += page.get("Listeners", [])
            if not (marker := page.get("NextMarker")):
                return docs

    async def complete(self, docs: list[Doc]) -> None:
        """Attributes take a request each, so they are read only where we have set one."""
        for doc in docs:
            if (mark := split(doc)[0]) and "idle_timeout" in mark.notes:
                action = "elb:DescribeListenerAttributes"
                doc |= await self.optional(action, ListenerArn=doc[self.id_key])

    def read(self, doc: Doc, mark: Mark) -> Observed[Listener]:
        pool = next((each.get("TargetGroupArn") for each in doc.get("DefaultActions", [])), None)
        attributes = {each["Key"]: each["Value"] for each in doc.get("Attributes", [])}
        listener = Listener(
            address=mark.address,
            balancer=self.cloud.ref(doc["LoadBalancerArn"]),
            port=doc["Port"],
            protocol=doc["Protocol"].lower(),
            pool=self.cloud.ref(pool) if pool else "",
            idle_timeout=int(attributes.get(IDLE_TIMEOUT, 0)),
        )
        return self.found(listener, doc, mark)

    async def create(self, desired: Listener, mark: Mark) -> str:
        assert not isinstance(desired.pool, str)
        reply = await self.create_named(
            "elb:CreateListener",
            LoadBalancerArn=self.cloud.id_of(desired.balancer),
            Protocol=desired.protocol.upper(),
            Port=desired.port,
            DefaultActions=[{"Type": "forward", "TargetGroupArn": self.cloud.id_of(desired.pool)}],
            Tags=tag_list(to_tags(mark)),
        )
        return await self.checked(reply["Listeners"][0], mark)

    async def change(self, update: Update[Listener]) -> None:
        seconds = str(update.desired.idle_timeout or USUAL_IDLE_TIMEOUT)
        action, attributes = "elb:ModifyListenerAttributes", tag_list({IDLE_TIMEOUT: seconds})
        await self.api.write(action, ListenerArn=update.found.id, Attributes=attributes)

    async def delete(self, found: Observed[Listener]) -> None:
        await self.api.remove("elb:DeleteListener", ListenerArn=found.id)
