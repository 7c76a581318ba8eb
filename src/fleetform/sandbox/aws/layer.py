"""What the layer's handlers share: refusals, client tokens and paging."""

import copy
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from moto.core.exceptions import ServiceException
from moto.core.responses import ActionResult

from fleetform.sandbox.aws.account import ID, Account


def refusal(code: str, message: str) -> Exception:
    return ServiceException(code, message)


class Layer:
    """Stands before one of moto's response classes, and overrides some of its actions."""

    account: Account
    action: str
    region: str
    params: Any

    def _get_action(self) -> str:
        return self.action

    def get_region_from_url(self, request: Any, full_url: str) -> str:
        return self.region

    def get_current_account(self) -> str:
        return ID

    @property
    def ec2(self) -> Any:
        return self.account.region(self.region)

    @property
    def is_strict(self) -> bool:
        """Whether this write is held to the rules that the first release's sandbox lacked."""
        return bool(self.account.write.get("rules"))

    def refuses_once(self, variant: str, what: str) -> bool:
        """In that variant, refuse the first of each two attempts at something."""
        if self.account.write.get("variant") != variant:
            return False
        self.ec2.refused ^= {what}
        return what in self.ec2.refused

    def stamp(self, *attached: Any) -> None:
        """moto dates an attachment by the wall clock, which a replay would read differently."""
        for each in attached:
            each.attach_time = datetime.fromtimestamp(self.account.now, UTC).replace(tzinfo=None)

    def moto(self, action: str) -> Any:
        """Runs moto's own handler."""
        return getattr(super(), action)()

    def tags_for(self, sort: str) -> dict[str, str]:
        return {
            tag["Key"]: tag.get("Value", "")
            for spec in self.params.get("TagSpecifications", [])
            if spec.get("ResourceType") == sort
            for tag in spec.get("Tags", [])
        }

    def filters(self) -> dict[str, list[str]]:
        return {each["Name"]: each.get("Values", []) for each in self.params.get("Filters", [])}

    def once(self, work: Callable[[], Any]) -> Any:
        """Does the work, unless the request's client token has been seen before."""
        key = self.action, self.params.get("ClientToken")
        if not key[1]:
            return work()
        request = copy.deepcopy(self.params)
        if key not in self.ec2.tokens:
            self.ec2.tokens[key] = request, work()
        earlier, result = self.ec2.tokens[key]
        if earlier != request:
            message = "Arguments on this idempotent request are inconsistent with earlier ones."
            raise refusal("IdempotentParameterMismatch", message)
        return result

    def visible(self, items: Iterable[Any], name: Callable[[Any], str]) -> list[Any]:
        """Leaves out what is too young to be listed."""
        latest, born = time.time() - self.account.settings.listing_lag, self.ec2.born
        return [item for item in items if born.get(name(item), 0) <= latest]

    def page(
        self,
        key: str,
        items: Iterable[Any],
        name: Callable[[Any], str] = lambda item: item.id,
        words: tuple[str, str, str] = ("MaxResults", "NextToken", "NextToken"),
    ) -> ActionResult:
        """Tokens name a place in a fixed order, so a deletion between pages hides nothing."""
        size, token, next_token = words
        order = self.account.order
        placed = [(order.setdefault(name(item), len(order)), item) for item in items]
        after = self.params.get(token) or "at-0"
        if not after.removeprefix("at-").isdecimal():
            raise refusal("InvalidNextToken", f"{after} is not a token of this sandbox.")
        start = int(after.removeprefix("at-"))
        rest = sorted((pair for pair in placed if pair[0] >= start), key=lambda pair: pair[0])
        limit = min(self.params.get(size) or 1000, self.account.settings.page_size)
        more = f"at-{rest[limit][0]}" if rest[limit:] else None
        return ActionResult({key: [item for _, item in rest[:limit]], next_token: more})
