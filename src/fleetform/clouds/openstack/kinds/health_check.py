"""A pool's health monitor."""

from dataclasses import dataclass

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import marked_in
from fleetform.clouds.openstack.endpoints import HEALTH_CHECKS
from fleetform.clouds.openstack.kinds.balancer_part import BalancerPart
from fleetform.clouds.openstack.kinds.base import ref_to, tags_of
from fleetform.clouds.openstack.kinds.octavia import Named, observed, pool_of
from fleetform.clouds.terraform import Body, Export, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Address, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, replaces, updates


@dataclass(frozen=True, kw_only=True)
class HealthCheck(Named):
    removal = NONE
    pool: Ref = replaces(terraform="pool_id")
    protocol: str = replaces(setting="health", terraform="type")
    path: str | None = updates(None, effect=NONE, setting="health.http", terraform="url_path")

    def usage(self) -> dict[str, int]:
        return {"health monitors": 1}


def _pace(check: HealthCheck) -> Json:
    codes = "200-299" if check.path else None
    return {
        "delay": 5,
        "timeout": 4,
        "max_retries": 2,
        "max_retries_down": 3,
        "expected_codes": codes,
    }


def _arguments(export: Export[Catalog], check: HealthCheck) -> Body | None:
    if check.is_implied and isinstance(pool := check.pool, Address):
        # With no cloud, a pool that an earlier export had without a monitor stays so.
        is_older = export.keeps_early_defaults or export.recall(pool, "method")
        if not export.pin(pool, "monitor", lambda _: True) and is_older:
            return None
    usual = _pace(check)
    held = export.pin(check.address, "pace", lambda f: {n: f.raw[n] for n in usual}, check.protocol)
    return held or usual


class HealthChecks(BalancerPart[HealthCheck]):
    name, resource, endpoint = "health_check", HealthCheck, HEALTH_CHECKS
    terraform = TerraformMapping(
        "openstack_lb_monitor_v2", arguments=_arguments, ignored_after_import=marked_in("name")
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[HealthCheck]:
        check = HealthCheck(
            address=mark.address,
            pool=ref_to(view, pool_of(raw)),
            protocol=raw["type"],
            path=raw.get("url_path"),
            tags=tags_of(raw),
        )
        return observed(check, raw, mark, container=pool_of(raw))

    def body(self, desired: HealthCheck, mark: Mark) -> Json:
        return {
            "name": marks.to_text(mark),
            "type": desired.protocol,
            "url_path": desired.path,
            **_pace(desired),
        }

    def links(self, desired: HealthCheck) -> Json:
        return {"pool_id": self.run.id_of(desired.pool)}

    def edits(self, update: Update[HealthCheck]) -> Json:
        return {"url_path": update.desired.path} if "path" in update.diffs else {}
