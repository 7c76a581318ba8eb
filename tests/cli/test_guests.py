"""`sandbox guests` says at once what is missing. tests/guests has what it does after that."""

import sys
from pathlib import Path

import pytest

from fleetform.cli.app import run
from fleetform.sandbox.guests import host

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="guests need Linux")
FLEET = "fleet: a\ncloud: openstack\nnodes: {a: {flavor: f, image: b, nics: [{network: n}]}}\n"


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(host, "find", lambda program: program)
    monkeypatch.setattr(host, "enter", lambda: pytest.fail("it went on"))
    Path("disk").touch()

    def refused(*args):
        assert run(["sandbox", "guests", *args]) == 1
        assert not Path(".fleetform").exists()
        return " ".join(capsys.readouterr().err.split())

    return refused


def test_it_names_the_missing_programs_and_their_packages(refusal, monkeypatch):
    monkeypatch.setattr(host, "find", lambda program: program not in ("nft", host.QEMU))

    assert "apt-get install qemu-system-x86 nftables" in refusal("--image", "a=disk")


def test_it_needs_linux(refusal, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    assert "Guests need Linux" in refusal("--image", "a=disk")


def test_it_checks_its_arguments_the_file_and_the_memory(refusal):
    assert "--image NAME=FILE" in refusal("--image", "disk")
    assert "Cannot read the file" in refusal("--image", "a=absent")
    assert "given twice" in refusal("--image", "a=disk", "--image", "a=disk")
    assert "Cannot run absent" in refusal("--image", "a=disk", "--", "absent")
    assert "Not enough memory" in refusal("--image", "a=disk", "--memory", "1000000000")
    Path("fleet.yaml").write_text(FLEET)
    assert "Add --image b=FILE" in refusal("--image", "a=disk")


@pytest.mark.parametrize(
    ("flag", "may_open", "is_used"),
    [("vmx", True, True), ("svm", True, True), ("vmx", False, False), ("hypervisor", True, False)],
)
def test_kvm_needs_the_device_and_the_processor(tmp_path, monkeypatch, flag, may_open, is_used):
    (tmp_path / "cpuinfo").write_text(f"flags\t: fpu {flag} sse2\n")
    monkeypatch.setattr(host, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(host.os, "access", lambda *_: may_open)

    assert host.can_use_kvm() is is_used
