"""Changes that are made inside a running node, over ssh, in the node's turn."""

from dataclasses import dataclass
from functools import cached_property

from fleetform.model.address import Address
from fleetform.model.effects import INTERRUPTS, NONE, Effect
from fleetform.model.plan import Change

# The kinds in their addresses.
FILE, SSH_KEYS, FILE_SYSTEM, COMMAND = "file", "ssh_keys", "file_system", "command"


@dataclass(frozen=True, kw_only=True)
class InPlace(Change):
    agreed: str = ""  # What approving the change agrees to. It may hold a secret.
    interrupts: bool = False
    is_first: bool = False  # The server is new, and has served nothing yet.
    reads_peers: bool = False
    # A peer's address changes in the same run, perhaps only after this node's turn.
    is_provisional: bool = False

    @cached_property
    def effect(self) -> Effect:
        return INTERRUPTS if self.interrupts else NONE

    @property
    def takes_down(self) -> bool:
        return self.interrupts

    @property
    def path(self) -> str:
        return f"/{self.address.key}"


def file_address(node: str, path: str) -> Address:
    return Address(node, FILE, path.removeprefix("/"))
