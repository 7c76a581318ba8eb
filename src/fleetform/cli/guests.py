"""`sandbox guests`."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetform.cli import local, terminal
from fleetform.cli.common import DEFAULT_FILE, Options
from fleetform.cli.sandbox import Data
from fleetform.model.problems import FleetError, Location, Problem

if TYPE_CHECKING:
    from fleetform import Fleet
    from fleetform.sandbox.openstack.cloud import Cloud


def guests(
    options: Options,
    images: Annotated[
        list[str],
        typer.Option(
            "--image",
            metavar="NAME=FILE",
            help="The qcow2 or raw file that boots for the image NAME. Repeatable.",
        ),
    ],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="What to run, by default your shell."),
    ] = None,
    key_pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--key-pair",
            metavar="NAME=FILE",
            help="The public key of the key pair NAME. Repeatable.",
        ),
    ] = None,
    memory: Annotated[
        int, typer.Option(min=128, metavar="MIB", help="The most memory that a guest gets.")
    ] = 1024,
    data: Data = None,
) -> None:
    """Open a shell, or run a command, against an OpenStack sandbox whose servers really boot.

    Each server is a QEMU guest. Its addresses, firewall rules and balancer ports work for the
    command, and nothing there has a route out. The guests end with the command, and boot again
    from their disks the next time. The exit status is the command's.

    Examples:
      fleetform sandbox guests --image debian-12=debian.qcow2
      fleetform sandbox guests --image debian-12=debian.qcow2 -- ./rehearse.sh
    """
    from fleetform.sandbox.guests import host

    host.check_programs()
    image_files, key_files = _files("--image", images), _files("--key-pair", key_pairs or [])
    command = command or [os.environ.get("SHELL") or "sh"]
    if not shutil.which(command[0]):
        raise FleetError(Problem(f"Cannot run {command[0]}", "There is no such program."))
    fleet = options.load() if options.files or DEFAULT_FILE.exists() else None
    if fleet:
        _check_fleet(fleet, image_files)
    host.check_memory([memory] * max(1, len(fleet.members) if fleet else 0))
    if not host.has_entered():
        host.enter()

    from fleetform.sandbox import Settings
    from fleetform.sandbox.guests import session
    from fleetform.sandbox.guests.hypervisor import Hypervisor
    from fleetform.sandbox.guests.network import USER_ADDRESS, Network
    from fleetform.sandbox.openstack import App
    from fleetform.spec.ssh import KNOWN_HOSTS_VARIABLE

    network, folder = Network(), local.data_folder(local.GUESTS, data).absolute()
    sandbox = local.start("openstack", folder, Settings())
    assert isinstance(sandbox.app, App)
    cloud = sandbox.app.cloud
    with session.locked(folder):
        hypervisor = Hypervisor(cloud, network, folder, image_files, memory)
        with closing(hypervisor), sandbox:
            with sandbox.store.transaction():
                cloud.backend = hypervisor
                hypervisor.resume()
            with sandbox.app.stocking():
                _stock(cloud, image_files, key_files)
            if fleet:
                sandbox.stock(fleet)
            how = "under KVM" if host.can_use_kvm() else "emulated, since KVM cannot be used"
            terminal.say(
                f"Guests run {how}. They see you as {USER_ADDRESS}, and end with {command[0]}. "
                f"Their disks are in {folder}.",
                stderr=True,
            )
            variables = {**sandbox.environment(), local.URL_VARIABLE: sandbox.url}
            variables[KNOWN_HOSTS_VARIABLE] = str(folder / "known_hosts")
            status = session.run(hypervisor, sandbox.store, command, variables)
    raise typer.Exit(status)


def _files(flag: str, given: list[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for name, _, text in (each.partition("=") for each in given):
        if not (name and text):
            raise FleetError(Problem(f"Invalid {flag}", fix=f"Write it as {flag} NAME=FILE."))
        if name in files:
            raise FleetError(Problem(f"{flag} {name} is given twice", fix="Remove one."))
        files[name] = Path(os.path.expanduser(text))  # A shell leaves ~ alone after the =.
        if not (files[name].is_file() and os.access(files[name], os.R_OK)):
            fix = f"Check {flag} {name}."
            raise FleetError(Problem("Cannot read the file", "", fix, Location(text)))
    return files


def _check_fleet(fleet: "Fleet", images: dict[str, Path]) -> None:
    if fleet.cloud != "openstack":
        cause, fix = f"The file is for {fleet.cloud}.", "Rehearse with a file for openstack."
        raise FleetError(Problem("Only the OpenStack sandbox has guests", cause, fix))
    for node in fleet.nodes().values():
        if (image := getattr(node.settings, "image", None)) and image not in images:
            cause, fix = f"{node.key} could not boot.", f"Add --image {image}=FILE."
            raise FleetError(
                Problem(f"Image {image} has no file", cause, fix, node.locate("image"))
            )


def _stock(cloud: "Cloud", images: dict[str, Path], keys: dict[str, Path]) -> None:
    from fleetform.sandbox import HttpError
    from fleetform.sandbox.openstack import seed
    from fleetform.sandbox.openstack.nova.key_pairs import EVERYONE, add_key_pair

    for name in images:
        seed.image(cloud, name)
    for name, file in keys.items():
        try:
            add_key_pair(cloud, EVERYONE, name, file.read_text("utf-8-sig", "replace").strip())
        except HttpError:
            cause, fix = "A key looks like 'ssh-ed25519 AAAA... comment'.", "Give the .pub file."
            at = Location(str(file))
            raise FleetError(Problem("Not an SSH public key", cause, fix, at)) from None
