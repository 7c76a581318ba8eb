"""What holds for every command: exit status, errors, common options and a quick start."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

FLEETFORM = [sys.executable, "-m", "fleetform"]
EXAMPLES = Path(__file__).parents[2] / "examples"
SDKS = {"openstack", "keystoneauth1", "boto3", "botocore", "moto", "google", "requests", "hcl2"}


def imported_by(*args):
    command = [sys.executable, "-X", "importtime", "-m", "fleetform", *args]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {row.rpartition("|")[2].strip().partition(".")[0] for row in log.splitlines()}


def test_help_imports_no_sdk_and_nothing_that_reads_a_file():
    modules = imported_by("--help")

    assert "typer" in modules
    assert not modules & {*SDKS, "jinja2", "ruamel", "rich"}


@pytest.mark.parametrize("example", ["ssh-gateway", "kubernetes", "multi-zone"])
def test_validate_imports_no_sdk(example):
    modules = imported_by("validate", "-f", EXAMPLES / f"{example}.yaml")

    assert "pydantic" in modules
    assert not modules & SDKS


def test_version_and_bare_help(run):
    assert run("--version").out == f"fleetform {version('fleetform')}\n"
    assert "Examples:\n    fleetform init\n" in run().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("aply", "Did you mean 'apply'?"),
        ("plan --detaild-exitcode", "--detailed-exitcode"),
        ("scale web", "Missing argument"),
        ("scale web many", "COUNT"),
        ("plan --format xml", "markdown"),
        ("plan --json --format markdown", "Keep one"),
        ("plan --destroy --replace a", "Keep one"),
        ("apply --lock-timeout soon", "soon is not a duration"),
        ("apply --timeout 0", "cannot be 0"),
        ("apply --parallelism 0", "--parallelism"),
        ("validate --var size", "NAME=VALUE"),
        ("inventory --format hosts --user me", "no --user"),
        ("sandbox", "Missing command"),
        ("sandbox serve --fault drop", "needs --fault-rate"),
        ("sandbox serve --fault-rate 0.1 --fault slow", "Unknown fault"),
        ("sandbox serve --quota cores", "cores=8"),
        ("sandbox serve --quota corse=1", "Unknown quota"),
        ("validate", "fleet.yaml"),
    ],
)
def test_a_mistake_exits_with_1_since_2_means_changes(run, command, message):
    result = run(*command.split(), status=1)

    assert message in " ".join(result.err.split())
    assert result.out == "" or "--json" in command


@pytest.mark.parametrize("flags", [["--json"], ["--format", "json"], ["--format=json"]])
def test_with_json_an_error_is_json_too(run, flags):
    Path("fleet.yaml").write_text("fleet: a\ncloud: openstack\ngruops: {}\n")

    [error] = run("plan", *flags, status=1).json["errors"]

    assert (error["file"], error["line"], error["column"]) == ("fleet.yaml", 3, 1)
    assert "groups" in error["fix"]
    assert "--nope" in run("plan", *flags, "--nope", status=1).json["errors"][0]["summary"]


def test_common_options_add_up_from_both_sides_of_the_command(run):
    run("init", "demo", "-f", "base.yaml")
    Path("more.yaml").write_text(
        'groups: {web: {count: 1}}\ndefaults: {name: "{{ vars.a }}{{ vars.b }}"}\n'
    )

    before, after = ["-f", "base.yaml", "--var", "a=x"], ["-f", "more.yaml", "--var", "b=y=z"]
    changes = run("--sandbox", *before, "plan", *after, "--json").json["changes"]

    names = [f["new"] for c in changes if c["kind"] == "server" for f in c["fields"]]
    assert "xy=z" in names
    assert {change["node"] for change in changes} == {"web-1"}


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError("a slip")])
def test_ctrl_c_and_our_own_faults_give_no_traceback(monkeypatch, capsys, fault):
    from fleetform.cli import common, main

    def load(_):
        raise fault

    monkeypatch.setattr(common.Options, "load", load)

    assert main(["validate"]) == 1
    said = capsys.readouterr().err
    assert said.startswith("Error: ") and "Traceback" not in said


@pytest.mark.parametrize("command", ["schema", "--help"])
def test_a_closed_pipe_ends_a_command_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run([*FLEETFORM, command], stdout=writer, stderr=subprocess.PIPE)

    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_shell_completes_commands_and_options():
    def complete(*words):
        asked = {"COMP_WORDS": " ".join(["fleetform", *words]), "COMP_CWORD": str(len(words))}
        env = os.environ | asked | {"_FLEETFORM_COMPLETE": "complete_bash"}
        return subprocess.run(FLEETFORM, env=env, capture_output=True, text=True).stdout.split()

    assert complete("sca") == ["scale"]
    assert complete("apply", "--allow") == ["--allow-destroy"]
