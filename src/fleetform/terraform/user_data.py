"""User data in an export: a peer's address or a volume's id becomes a reference to it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any

from fleetform.clouds.terraform import Attr, Bridge, Code, Export, UserData
from fleetform.engine import outputs
from fleetform.model.address import Address, Ref
from fleetform.model.guest import Guest
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine
from fleetform.spec.node import Node
from fleetform.spec.peers import peer_values
from fleetform.spec.report import Report
from fleetform.terraform.expressions import Secret, label_of, secret_pattern
from fleetform.terraform.hcl import Text

# Reserved addresses, which no user's text has, in two sets that differ in every way.
_STAND_INS = ((IPv4Address("241.111.0.1"), 1), (IPv4Address("252.222.255.254"), -1))
_ADDRESS = r"(?:241\.111|252\.222)\.[0-9]{1,3}\.[0-9]{1,3}"


def _id_forms(id_: Attr) -> tuple[Any, ...]:
    """A volume's id, and the two ways in which device paths shorten it."""
    return id_, Code("substr({}, 0, 20)", id_), Code('replace({}, "-", "")', id_)


class UserDatas:
    def __init__(
        self, bridge: Bridge[Any], export: Export[Any], online: bool, released_keys: bool
    ) -> None:
        self._bridge, self._export, self._online = bridge, export, online
        self._released_keys = released_keys
        self._texts: dict[str, Any] = {}
        self.notes: list[str] = []

    def __call__(self, wanted: UserData) -> Any:
        if (key := wanted.node.key) not in self._texts:
            self._texts[key] = self._of(wanted.node)
        return self._texts[key]

    def _of(self, node: Node) -> Any:
        if self._encodes_a_secret(node):
            name = label_of(Address(node.key, "user_data", node.key))
            self.notes.append(
                f"The user data of {node.key} holds a secret in an encoded form, so all of it "
                f"is left to the variable {name}."
            )
            return Secret(name)
        text = node.user_data(lambda: self._stand_ins[0][0], self._guest(node, 0)[0])
        if len((text or "").encode()) > node.settings.user_data_limit:
            cause = "It fits the cloud's limit only when gzipped, which an export does not do."
            fix = "Shorten it, or have it download the rest."
            at = node.locate_user_data()
            raise FleetError(Problem("This user data cannot be exported", cause, fix, at))
        return (
            self._with_references(node) if node.reads_peers or node.used_volumes else text or None
        )

    def _encodes_a_secret(self, node: Node) -> bool:
        """Whether the template filters a secret or branches on it, instead of just printing it."""
        if not (node.secrets and node.user_data_identity):
            return False
        pattern = secret_pattern(node.secrets.given)

        def blanked(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: blanked(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [blanked(item) for item in value]
            if isinstance(value, str) and value.strip():
                return "#" if value in node.secrets.given else pattern.sub("#", value)
            return value

        def peers() -> Mapping[str, Any]:
            return self._stand_ins[0][0]

        settings = node.settings
        texts = {name: getattr(settings, name) for name in ("user_data", "user_data_template")}
        plain = replace(
            node, values=blanked(node.values), settings=settings.model_copy(update=blanked(texts))
        )
        return bool(blanked(node.user_data(peers)) != plain.checked_user_data(peers, Report()))

    @cached_property
    def _stand_ins(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [self._stand_in_peers(*each) for each in _STAND_INS]

    @cached_property
    def _real_peers(self) -> dict[str, Any]:
        return outputs.peers(self._bridge.driver, self._export.view)

    def _with_references(self, node: Node) -> Any:
        renderings = []
        for number, (peers, addresses) in enumerate(self._stand_ins):
            guest, ids = self._guest(node, number)
            pattern = "|".join([_ADDRESS, *sorted(ids, key=len, reverse=True)])
            pieces = re.split(f"({pattern})", node.user_data(peers.copy, guest) or "")
            renderings.append(Text(addresses.get(p) or ids.get(p) or p for p in pieces))
        if renderings[0] == renderings[1]:
            return renderings[0]
        if self._online:
            live = self._export.view.live
            guest = self._told(node, lambda r: live[r].id if isinstance(r, Address) else r.id)
            return node.user_data(lambda: self._real_peers, guest)
        raise FleetError(
            Problem(
                "This user data cannot be exported offline",
                "It computes with addresses or volume ids, or encodes them, and none is known.",
                "Use them as they are, or export a running fleet.",
                node.locate_user_data(),
            )
        )

    def _told(self, node: Node, id_of: Callable[[Ref], str]) -> Guest:
        server: Machine = self._export.desired[Address(node.key, "server")]
        return replace(
            server.guest(id_of),
            grows=False,
            released_keys=self._released_keys,
            keeps_early_text=self._export.keeps_early_defaults,
        )

    def _guest(self, node: Node, number: int) -> tuple[Guest, dict[str, Any]]:
        """Return the Guest with stand-ins for volume ids, and the meaning of each stand-in."""
        meanings: dict[str, Any] = {}

        def stand_in(ref: Ref) -> str:
            if not isinstance(ref, Address):
                return ref.id
            id_ = f"{number}{len(meanings):03}fleet-form-stand-in-volume{number}"
            forms = _id_forms(Attr(ref))
            meanings.update(zip((id_, id_[:20], id_.replace("-", "")), forms, strict=True))
            return id_

        return self._told(node, stand_in), meanings

    def _stand_in_peers(
        self, first: IPv4Address, step: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        bridge, export, fleet = self._bridge, self._export, self._export.view.fleet
        meanings: dict[str, Any] = {}

        def stand_in(value: Any) -> str:
            meanings[address := str(first + step * len(meanings))] = value
            return address

        peers = peer_values(
            fleet,
            export.view.nodes,
            lambda node: [stand_in(ip) for ip in bridge.private_ips(export, node)],
            lambda name: {"address": stand_in(bridge.balancer_address(export, name))},
        )
        return peers, meanings
