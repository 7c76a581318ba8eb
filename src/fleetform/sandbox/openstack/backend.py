"""The hook through which real machines and disks can stand behind the API."""

from fleetform.sandbox import Doc
from fleetform.sandbox.console import CONSOLE_LOG


class NotYet(Exception):
    """The backend is still at work. The event that called it is tried again shortly."""


class BackendError(Exception):
    """The backend cannot do it. The message becomes the server's fault."""


class Backend:
    """Has no machines, so everything succeeds at once. `sandbox.guests` has one that boots them.

    Each method is called inside a store transaction, before the API shows the outcome.
    """

    def power_on(self, server: Doc) -> None:
        """Starts the server's machine. May raise BackendError."""

    def power_off(self, server: Doc, *, hard: bool) -> None:
        """Ends the server's machine, if it runs. Unless `hard`, may raise NotYet."""

    def plug(self, server: Doc, device_id: str) -> None:
        """Gives a volume or a port to the server's machine, if it runs. May raise BackendError."""

    def unplug(self, server: Doc, device_id: str) -> None:
        """Takes a volume or a port from the server's machine, if it runs. May raise NotYet."""

    def copy_disk(self, source_id: str, target_id: str) -> None:
        """Gives a new volume, snapshot or backup the content of its source."""

    def console_log(self, server: Doc) -> str:
        return CONSOLE_LOG

    def is_healthy(self, member: Doc) -> bool:
        """Whether a pool member passes its pool's health check."""
        return True
