"""A balancer's pools. Deleting one takes its members and its health monitor."""

from dataclasses import dataclass

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import kept_name, marked_in
from fleetform.clouds.openstack.endpoints import POOLS
from fleetform.clouds.openstack.kinds.balancer_part import BalancerPart
from fleetform.clouds.openstack.kinds.base import ref_to, tags_of
from fleetform.clouds.openstack.kinds.octavia import Named, balancer_of, observed
from fleetform.clouds.openstack.kinds.tags import with_tags
from fleetform.clouds.terraform import Attr, Body, Export, TerraformMapping
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Ref
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, noted, replaces


@dataclass(frozen=True, kw_only=True)
class Pool(Named):
    balancer: Ref = replaces()
    protocol: str = replaces(terraform="protocol")

    # Its monitor is the default one. Without this note, a pool may be from before there was that.
    monitor: str = noted()

    algorithm: str = "ROUND_ROBIN"  # Given at creation, so that an adopted pool keeps its own.

    def usage(self) -> dict[str, int]:
        return {"pools": 1}


def _arguments(export: Export[Catalog], pool: Pool) -> Body:
    method = export.pin(pool.address, "method", lambda found: found.raw["lb_algorithm"])
    # An import ties a pool to its listener, where it has one.
    listener = Attr(pool.address._replace(kind="listener"))
    return kept_name(export, pool) | {
        "listener_id": listener,
        "lb_method": method or pool.algorithm,
    }


class Pools(BalancerPart[Pool]):
    name, resource, endpoint = "pool", Pool, POOLS
    terraform = with_tags(
        TerraformMapping(
            "openstack_lb_pool_v2",
            arguments=_arguments,
            ignored_after_import=marked_in("description"),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Pool]:
        balancer = balancer_of(view.listing, raw)
        pool = Pool(
            address=mark.address,
            name=raw["name"],
            balancer=ref_to(view, balancer),
            protocol=raw["protocol"],
            tags=tags_of(raw),
        )
        return observed(
            pool, raw, mark, container=balancer, attached=bool(raw["listeners"] or raw["members"])
        )

    def body(self, desired: Pool, mark: Mark) -> Json:
        return {
            "name": desired.name,
            "description": marks.to_text(mark),
            "protocol": desired.protocol,
            "lb_algorithm": desired.algorithm,
        }
