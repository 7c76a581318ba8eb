"""`sandbox serve` and `sandbox reset`."""

import shlex
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetform.cli import local, terminal
from fleetform.cli.common import DEFAULT_FILE, Options, duration_option
from fleetform.clouds import PROVIDERS
from fleetform.model.problems import FleetError, Problem
from fleetform.render.words import CLOUD_TITLES

if TYPE_CHECKING:
    from fleetform.sandbox import Sandbox

    Cloud = str
else:
    Cloud = Literal[*PROVIDERS]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the data is, by default .fleetform/sandbox."),
]


def serve(
    options: Options,
    cloud: Annotated[
        Cloud | None, typer.Option(help="By default the fleet file's, or else openstack.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 0,
    data: Data = None,
    latency: Annotated[float | None, duration_option("--latency", "Delay each request.")] = None,
    boot_time: Annotated[
        float | None, duration_option("--boot-time", "How long a server takes to start.")
    ] = None,
    fault_rate: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="The share of requests that fail.")
    ] = 0,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="KIND",
            help="How they fail: throttle, error, drop, lost_reply or hang. Repeatable. "
            "By default all but hang.",
        ),
    ] = None,
    quotas: Annotated[
        list[str] | None,
        typer.Option("--quota", metavar="NAME=N", help="Set a quota, as in cores=8. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the random faults.")] = 0,
    variant: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Imitate a sort of cloud, such as routed. An unknown name lists them.",
        ),
    ] = None,
) -> None:
    """Serve the local cloud to other clients, until Ctrl-C.

    It listens on 127.0.0.1, keeps itself stocked with what the fleet file names, and prints the
    variables that point fleetform and the cloud's usual clients at it.

    Examples:
      fleetform sandbox serve --port 8700 --boot-time 5s
      fleetform sandbox serve --latency 50ms --fault-rate 0.05
      fleetform sandbox serve --variant provider-only
    """
    from fleetform.sandbox import Settings

    fleet = options.load() if options.files or (not cloud and DEFAULT_FILE.exists()) else None
    if fleet and cloud and fleet.cloud != cloud:
        cause = f"The file is for {fleet.cloud}."
        raise FleetError(Problem(f"Cannot stock a sandbox of {cloud}", cause, "Drop --cloud."))
    if faults and not fault_rate:
        raise FleetError(Problem("--fault needs --fault-rate", fix="Add --fault-rate 0.05."))
    settings = Settings(
        latency=latency or 0, fault_rate=fault_rate, seed=seed, variant=variant or ""
    )
    settings.boot_time = settings.boot_time if boot_time is None else boot_time
    settings.fault_kinds = tuple(faults or settings.fault_kinds)
    for quota in quotas or ():
        name, _, limit = quota.partition("=")
        if not limit.isdecimal():
            raise FleetError(Problem(f"Invalid --quota {quota}", fix="Write it like cores=8."))
        settings.quotas[name] = int(limit)

    chosen = fleet.cloud if fleet else cloud or "openstack"
    folder = local.data_folder(chosen, data)
    with local.start(chosen, folder, settings, port) as sandbox, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if fleet:
            sandbox.before_request = _Restock(options, sandbox)
            sandbox.stock(fleet)
        variables = {**sandbox.environment(), local.URL_VARIABLE: sandbox.url}
        terminal.result("\n".join(f"export {k}={shlex.quote(v)}" for k, v in variables.items()))
        terminal.say(
            f"The {CLOUD_TITLES[chosen]} sandbox is at {sandbox.url}, with its data in {folder}. "
            "Ctrl-C stops it.",
            stderr=True,
        )
        threading.Event().wait()


class _Restock:
    """Stocks the sandbox again when the fleet file has changed, so that a new image is found."""

    def __init__(self, options: Options, sandbox: "Sandbox") -> None:
        self._options, self._sandbox, self._lock = options, sandbox, threading.Lock()
        self._seen = self._versions()

    def __call__(self) -> None:
        # Whoever reads a broken file is told what is wrong with it.
        with self._lock, suppress(OSError, FleetError):
            if (versions := self._versions()) != self._seen:
                self._seen, fleet = versions, self._options.load()
                if fleet.cloud == self._sandbox.cloud:
                    self._sandbox.stock(fleet)

    def _versions(self) -> list[tuple[int, int]]:
        return [(each.st_mtime_ns, each.st_size) for each in map(Path.stat, self._options.paths)]


def reset(
    options: Options,
    cloud: Annotated[Cloud | None, typer.Option(help="By default all three.")] = None,
    data: Data = None,
) -> None:
    """Forget everything in the local cloud.

    Examples:
      fleetform sandbox reset
    """
    from fleetform.sandbox.store import FILE_NAME

    emptied = cloud in (None, "openstack") and _reset_guests(local.data_folder(local.GUESTS, data))
    for name in [cloud] if cloud else CLOUD_TITLES:
        folder = local.data_folder(name, data)
        # Only the sandbox's own files: the folder may be one that the user chose.
        if files := list(folder.glob(f"{FILE_NAME}*")):
            try:
                for file in files:
                    file.unlink()
            except OSError as error:
                raise FleetError(Problem(f"Cannot empty {folder}", f"{error.strerror}.")) from None
            terminal.say(f"Emptied the {CLOUD_TITLES[name]} sandbox in {folder}.")
            emptied = True
    if not emptied:
        terminal.say("The sandbox is empty already.")


def _reset_guests(folder: Path) -> bool:
    from fleetform.sandbox.guests.session import erase

    if erased := erase(folder):
        terminal.say(f"Removed the guests and their disks from {folder}.")
    return erased


COMMANDS = (serve, reset)
