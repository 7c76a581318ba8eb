"""Pool members, one at a time or in a batch."""

from typing import ClassVar

from fleetform.sandbox import Doc, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud
from fleetform.sandbox.openstack.octavia.part import Part, claim, mark
from fleetform.sandbox.openstack.rules import (
    ADDRESS,
    OBJECT,
    TEXT,
    UUID,
    Rules,
    flag,
    is_true,
    list_of,
    optional,
    unwrap,
    whole,
)
from fleetform.sandbox.openstack.service import OCTAVIA


class Members(Part):
    kind, path = "member", "/pools/{pool_id}/members"
    required = ("address", "protocol_port")
    numbers = ("protocol_port", "weight", "monitor_port")
    defaults: ClassVar[Doc] = {
        **dict.fromkeys(("subnet_id", "monitor_address", "monitor_port")),
        "weight": 1,
        "backup": False,
    }
    parents: ClassVar[Rules] = {"pool_id": TEXT}
    fixed: ClassVar[Rules] = {
        "address": ADDRESS,
        "protocol_port": whole(1, 65535),
        "subnet_id": optional(UUID),
    }
    editable: ClassVar[Rules] = {
        "weight": optional(whole(0, 256)),
        "backup": optional(flag),
        "monitor_address": optional(ADDRESS),
        "monitor_port": optional(whole(1, 65535)),
    }

    def place(self, cloud: Cloud, body: Doc) -> Doc:
        pool = cloud.need("pool", body.pop("pool_id"))
        return {"_pool": pool["id"], "_balancer": pool["_balancer"]}

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        if old is None:
            if doc["subnet_id"]:
                cloud.need("subnet", doc["subnet_id"], 400)
            where = f"ip {doc['address']} on protocol_port {doc['protocol_port']}"
            message = f"Another member on this pool is already using {where}"
            self.check_unique(cloud, doc, f"{doc['_pool']} {where}", message)


# What a batch gives a member that it names without these settings.
RESET: Doc = {
    **dict.fromkeys(("weight", "backup", "monitor_address", "monitor_port")),
    "admin_state_up": True,
}
MEMBERS = Members()
MEMBERS.serve()


@OCTAVIA.router.route("PUT", "/lbaas/pools/{pool_id}/members")
def replace_members(cloud: Cloud, call: Call, pool_id: str) -> Response:
    """Members are matched by address and port. Those not named go, unless `additive_only`."""
    rules = {**MEMBERS.fixed, "project_id": TEXT}
    bodies = unwrap(call, "members", list_of(OBJECT))
    wanted = [MEMBERS.accept(body, rules, MEMBERS.required) for body in bodies]
    place = MEMBERS.place(cloud, {"pool_id": pool_id})
    claim(cloud, place["_balancer"])
    present = cloud.store.find("member", f"_pool={pool_id}")
    unnamed = {(member["address"], member["protocol_port"]): member for member in present}
    pairs = [(body, unnamed.pop((body["address"], body["protocol_port"]), None)) for body in wanted]
    if not is_true(call.request.arg("additive_only")):
        for member in unnamed.values():
            cloud.charge(member)
            mark(cloud, "member", member, "PENDING_DELETE")
    for body, old in pairs:
        if old:
            edits = {key: body[key] for key in body.keys() - rules.keys()}
            MEMBERS.edit(cloud, old, RESET | edits)
        else:
            MEMBERS.add(cloud, body, place)
    return Response(202)
