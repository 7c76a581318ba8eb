"""Finds what would keep EC2 from deleting a security group, once the nodes had already gone."""

from collections.abc import Collection, Iterator

from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.network import foreign_interfaces
from fleetform.clouds.aws.kinds.nic import Nics, instance_of
from fleetform.engine.listing import Doc
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Address
from fleetform.model.problems import Problem, some_of


async def groups_in_use(client: Client, plan: Plan) -> list[Problem]:
    listing = plan.seen.listing
    going = {
        change.found.id: change
        for change in plan.changes
        if change.found and change.deletes and change.address.kind == "security_group"
    }
    interfaces = foreign_interfaces(listing, await Nics.where(client, "group-id", going))
    problems = []
    for id_, change in going.items():
        users = [*_rule_holders(plan, id_, change.address, going)]
        users += (
            f"the interface {doc['NetworkInterfaceId']}"
            for doc in interfaces
            if any(group["GroupId"] == id_ for group in doc["Groups"])
            and not (listing.address(instance_of(doc)) and doc["Attachment"]["DeleteOnTermination"])
        )
        if users:
            problems.append(
                Problem(
                    f"{change.address} cannot be deleted",
                    f"The plan would {change.action} it ({change.reason}), "
                    f"but others use it in {some_of(sorted(set(users)), 5)}.",
                    f"Take {id_} out of there first, or undo the change. Nothing was changed.",
                )
            )
    return problems


def _rule_holders(plan: Plan, id_: str, address: Address, going: Collection[str]) -> Iterator[str]:
    """Yield the groups that stay, and that will still have a rule which names this group."""
    listing = plan.seen.listing
    for holder, doc in listing.docs("security_group").items():
        mark = listing.marks("security_group").get(holder)
        if holder in going:
            continue
        is_named = _names(doc.get("IpPermissions", []), id_)
        if is_named and mark and (found := plan.live.get(mark.address)):
            added = (rule for name, rule in plan.seen.owner.additions(found) if name == "rules")
            is_named = any(rule.source == address for rule in added)
        if is_named or _names(doc.get("IpPermissionsEgress", []), id_):
            yield f"a rule of the security group {doc['GroupName']} ({holder})"


def _names(permissions: list[Doc], id_: str) -> bool:
    pairs = (pair for each in permissions for pair in each.get("UserIdGroupPairs", []))
    return any(pair["GroupId"] == id_ for pair in pairs)
