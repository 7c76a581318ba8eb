"""One machine of the fleet, with its settings merged and rendered."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fleetform.model.problems import FleetError, Location
from fleetform.model.resource import Peers
from fleetform.spec.cloud_init import with_keys
from fleetform.spec.report import Report
from fleetform.spec.secrets import HIDDEN, Secrets, masked
from fleetform.spec.settings.base import ValidationError, refuse
from fleetform.spec.settings.common import NodeSettings
from fleetform.spec.settings.layout import Rollout
from fleetform.spec.templates import PEERS, Template, compiled, reached
from fleetform.spec.tree import Item


@dataclass(frozen=True, slots=True)
class Node:
    key: str
    """Its name in the file, such as "app-2"."""
    group: str | None
    number: int | None
    name: str
    """Its name in the cloud."""
    zone: str | None
    rollout: Rollout
    settings: NodeSettings
    overrides: frozenset[str] = field(compare=False)
    """The settings that it has for itself, under its group's `nodes`."""
    source: Item = field(repr=False, compare=False)
    """Its merged layers, which know where each value was typed."""
    values: Mapping[str, Any] = field(repr=False, compare=False)
    """What its templates see."""
    secrets: Secrets = field(repr=False, compare=False)

    def locate(self, *path: str | int) -> Location:
        """Return where a setting was typed, or else the nearest thing that holds it."""
        return self.source.locate(*path)

    def has(self, name: str) -> bool:
        """Whether the file gives it a setting, or one key of a setting, as in "metadata.token"."""
        setting, _, key = name.partition(".")
        value = (
            self.user_data_identity
            if name == "user_data"
            else getattr(self.settings, setting, None)
        )
        return bool(value and (not key or key in value))

    @property
    def reads_peers(self) -> bool:
        template = self._template
        return template is not None and not PEERS.isdisjoint(template.names)

    @property
    def user_data_identity(self) -> str | None:
        """Text that changes just when the user data calls for a new server. It may hold secrets."""
        template, keys = self._template, self._keys
        if template is None and not keys:
            return self.settings.user_data
        uses = (path for path in template.uses if path[0] in self.values) if template else ()
        return json.dumps(
            {
                "source": template.source if template else self.settings.user_data,
                "values": {".".join(map(str, path)): reached(self.values, path) for path in uses},
                "ssh_keys": {user: sorted(lines) for user, lines in keys.items()},
            },
            sort_keys=True,
        )

    @property
    def user_data_parts(self) -> tuple[tuple[str, str], ...]:
        """Each setting that goes into the user data, with the identity of its share."""
        unset: dict[str, Any] = {"user_data": None, "user_data_template": None, "ssh_keys": {}}
        parts = []
        for name in unset if self.settings.keys_in_user_data else unset.keys() - {"ssh_keys"}:
            identity = None
            if value := getattr(self.settings, name):
                alone = self.settings.model_copy(update={**unset, name: value})
                identity = replace(self, settings=alone).user_data_identity
            parts.append((name, identity or ""))
        return tuple(sorted(parts))

    def nic_names_own_groups(self, index: int) -> bool:
        """Whether a NIC's security groups were typed under `nics`, and are not the node's."""
        own = self.source.get("nics").items[index].get("security_groups")
        return own.value is not None and own.at != self.source.get("security_groups").at

    def user_data(self, peers: Peers) -> str | None:
        """Return the text that the server boots with. `peers` is called only if it is needed."""
        report = Report(self.secrets)
        text = self.checked_user_data(peers, report)
        report.raise_any()
        return text

    def user_data_without_secrets(self, peers: Peers) -> str | None:
        """Secrets are hidden before the parts are joined, since joining may encode them."""
        text, template, redact = self.settings.user_data, self._template, self.secrets.redact
        if template and template.source in self.secrets:
            text = HIDDEN
        elif template:
            text = masked(self._pieces(template, peers, Report(self.secrets)))
        hidden = {
            "user_data": text and redact(text),
            "user_data_template": None,
            "ssh_keys": {user: tuple(map(redact, keys)) for user, keys in self._keys.items()},
        }
        try:
            return replace(self, settings=self.settings.model_copy(update=hidden)).user_data(peers)
        except FleetError:  # Nothing can be joined to a text whose first line is hidden.
            return HIDDEN

    def checked_user_data(self, peers: Peers, report: Report) -> str | None:
        text, template = self.settings.user_data, self._template
        try:
            if template:
                text = "".join(self._pieces(template, peers, report))
            if self._keys:
                text = with_keys(text, self._keys)
            limit = self.settings.user_data_limit
            if (size := len((text or "").encode(errors="replace"))) > limit:
                raise refuse(
                    "The user data is too large",
                    f"It has {size:,} bytes, and {self.settings.cloud_title} takes {limit:,}.",
                    "Shorten it, or have it download the rest.",
                )
        except ValidationError as error:
            setting = "user_data" if self.settings.user_data else "ssh_keys"
            at = self.locate("user_data_template" if template else setting)
            for problem in error.problems:
                report.add(problem.summary, problem.cause, problem.fix, at, once="user data")
        return text

    def _pieces(self, template: Template, peers: Peers, report: Report) -> list[str]:
        values = {**peers(), **self.values} if self.reads_peers else self.values
        pieces = template.pieces(values, self.secrets, report.template_budget)
        self.secrets.add_user_data(pieces)
        return pieces

    @property
    def _template(self) -> Template | None:
        source = self.settings.user_data_template
        return None if source is None else compiled(source)

    @property
    def _keys(self) -> Mapping[str, tuple[str, ...]]:
        return self.settings.ssh_keys if self.settings.keys_in_user_data else {}
