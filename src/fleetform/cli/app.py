"""The list of commands, and the one place where errors become an exit status."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fleetform.cli import common, events, habits, terminal
from fleetform.cli.applying import with_bare_flags
from fleetform.model.problems import FleetError, Problem

# The modules that hold the commands, by purpose, as `--help` lists them.
SECTIONS = {
    "Write the fleet file": ("files",),
    "Change the fleet": ("changes",),
    "Operate it": ("operations", "remote", "snapshots", "selftest"),
    "Look at it": ("views", "history", "discover", "access", "user_data"),
    "Come from Terraform, or go back": ("convert", "adopt", "terraform"),
}

# What Typer returns after Ctrl-C.
_INTERRUPTED = 130


class _Sectioned(TyperGroup):
    """Typer shows a command's `rich_help_panel` only with Rich, which is slow to import."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_bare_flags(args))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        width = max(map(len, self.commands))
        for name, command in self.commands.items():
            summary = command.get_short_help_str(formatter.width - width - 4)
            sections[getattr(command, "rich_help_panel", "")].append((name.ljust(width), summary))
        for section, rows in sections.items():
            with formatter.section(section):
                formatter.write_dl(rows)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.result(f"fleetform {version('fleetform')}")
        raise typer.Exit


def _root(
    options: common.Options,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fleets of virtual machines on OpenStack, AWS and Google Cloud, from one short file.

    Exit status: 0 done, 1 error, and with --detailed-exitcode 2 for changes.

    Examples:
      fleetform init
      fleetform plan --sandbox
      fleetform apply --sandbox
    """


def _commands() -> Iterator[tuple[str, Callable[..., None]]]:
    for section, modules in SECTIONS.items():
        for module in modules:
            yield from ((section, f) for f in import_module(f"fleetform.cli.{module}").COMMANDS)


def build(first_word: str = "") -> typer.Typer:
    """If the first word names a command, the others are left out, as each takes time to build."""
    app = typer.Typer(
        cls=_Sectioned,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(common.command(_root))
    named = next(((s, each) for s, each in _commands() if each.__name__ == first_word), None)
    for section, function in [named] if named else _commands():
        app.command(rich_help_panel=section)(common.command(function))
    if named:
        return app
    from fleetform.cli import guests, sandbox

    group = typer.Typer(help="Serve or reset the built-in local cloud, or give it real guests.")
    for function in (*sandbox.COMMANDS, guests.guests):
        group.command()(common.command(function))
    app.add_typer(group, name="sandbox", rich_help_panel="Try it with no cloud")
    return app


def run(args: list[str]) -> int:
    args = habits.respelled(args)
    own = habits.own_words(args)
    terminal.reset(color="--no-color" not in own)
    problems: tuple[Problem, ...]
    try:
        habits.refuse_others(args)
        command = typer.main.get_command(build(*args[:1]))
        status = command.main(args or ["--help"], "fleetform", standalone_mode=False)
        if status != _INTERRUPTED:
            return status or 0
        problems = (Problem("Interrupted"),)
    except FleetError as error:
        problems = error.problems
    except typer.TyperException as error:
        path = context.command_path if (context := getattr(error, "ctx", None)) else "fleetform"
        problems = (Problem(error.format_message(), fix=f"See `{path} --help`."),)
    except typer.Abort:
        problems = (Problem("Interrupted"),)
    except Exception as error:
        logging.getLogger("fleetform").debug("Unexpected error", exc_info=True)
        fix = "This may be a fault in fleetform. --verbose shows where it happened."
        problems = (Problem(f"Unexpected {type(error).__name__}", str(error), fix),)
    as_json = "--json" in own or "--format=json" in own or ("--format", "json") in pairwise(own)
    events.fail(problems, as_json, "--events" in own)
    return 1
