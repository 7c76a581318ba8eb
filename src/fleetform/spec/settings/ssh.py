"""The one route to a node: for files, checks, hooks, `run`, `ssh` and `inventory`."""

from collections.abc import Iterator

from fleetform.model.problems import Problem
from fleetform.spec.settings.base import Model, Word
from fleetform.spec.ssh import JUMP_HOST, USER


class Ssh(Model):
    """How the system's `ssh` reaches the node. What is not given here is ssh's own choice."""

    user: Word | None = None
    """The account to log in to. For `files` and `run` it needs sudo with no password."""
    jump_host: Word | None = None
    """A node, or [USER@]HOST[:PORT], through which to reach the node's private address."""
    identity_file: Word | None = None
    """The path of the private key, from the fleet file's folder."""

    @property
    def jump_node(self) -> str:
        """The jump host's name, for looking it up among the nodes."""
        return (self.jump_host or "").rpartition("@")[2]

    def problems(self) -> Iterator[Problem]:
        if self.user and not USER.fullmatch(self.user):
            cause = "It may hold letters, digits, '_', '.', '@' and '-'."
            yield Problem(f"Invalid user {self.user}", cause, "Change it.", path=("user",))
        if self.jump_host and not JUMP_HOST.fullmatch(self.jump_host):
            fix = "Name a node, or write [USER@]HOST[:PORT]."
            yield Problem(f"Invalid jump_host {self.jump_host}", fix=fix, path=("jump_host",))
        if "${" in (self.identity_file or ""):
            cause, fix = "ssh would read a variable there.", "Write the path, or {env: NAME}."
            yield Problem("Invalid identity_file", cause, fix, path=("identity_file",))
