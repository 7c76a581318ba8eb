"""`sandbox guests` itself. Its guests run one boot sector, so they cost next to nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.guests import BIN, connect, eventually

pytestmark = [pytest.mark.guests, pytest.mark.usefixtures("namespace")]

# Counts its boots on its own disk, and prints the count on the serial port.
CODE = bytes.fromhex(
    "31c0 8ed8 8ec0"  # xor ax, ax; mov ds, ax; mov es, ax
    "fe06007d"  # inc byte [count]
    "b80103 bb007c b90100 b600 cd13"  # Have the BIOS write this sector back.
    "a0007d baf803 ee"  # mov al, [count]; mov dx, 0x3f8; out dx, al
    "f4 ebfd"  # hlt, for ever
)
BOOT_SECTOR = (CODE.ljust(256, b"\0") + b"0").ljust(510, b"\0") + b"\x55\xaa"
FLEET = """
fleet: tiny
cloud: openstack
nodes: {a: {flavor: m1.xs, image: tiny, nics: [{network: private}], boot_volume: {size: 1}}}
"""
GUESTS = [BIN / "fleetform", "sandbox", "guests", "--memory", "128", "--image", "tiny=tiny.raw"]


def qemu_processes(parent):
    children = [task.read_text() for task in Path(f"/proc/{parent}/task").glob("*/children")]
    pids = map(int, " ".join(children).split())
    return [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text().startswith("qemu")]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.raw").write_bytes(BOOT_SECTOR)
    Path("fleet.yaml").write_text(FLEET)


def test_guests_end_after_kill_9_boot_again_and_never_seem_to_run_when_they_do_not():
    script = f"{BIN}/fleetform apply --yes >&2 && echo $$ && exec sleep 600"
    with subprocess.Popen([*GUESTS, "--", "sh", "-c", script], stdout=subprocess.PIPE) as first:
        command = int(first.stdout.readline())
        (guest,) = qemu_processes(first.pid)
        (console,) = Path().glob(".fleetform/sandbox/guests/servers/*/console.log")
        eventually(lambda: console.read_text() == "1", 60)
        second = subprocess.run([*GUESTS, "--", "true"], capture_output=True, text=True)
        first.send_signal(signal.SIGKILL)
    assert "is in use" in second.stderr
    eventually(lambda: has_ended(guest) and has_ended(command), 60)

    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parents[2])])
    again = ["env", f"PYTHONPATH={paths}", sys.executable, __file__]
    assert subprocess.run([*GUESTS, "--", *again]).returncode == 7

    subprocess.run([BIN / "fleetform", "sandbox", "reset"], check=True)
    assert [each.name for each in Path(".fleetform/sandbox/guests").iterdir()] == [".gitignore"]


def second_session():
    """The rest of that test, which runs as the command."""
    assert "default" not in subprocess.getoutput("PATH=$PATH:/sbin; ip route show table all")
    cloud = connect()
    compute = cloud.compute
    (server,) = compute.servers()
    assert server.status == "ACTIVE"

    def boots(server, count):
        eventually(lambda: compute.get_server(server.id).status == "ACTIVE", 60)
        eventually(lambda: compute.get_server_console_output(server)["output"] == count, 60)

    boots(server, "2")
    storage = cloud.block_storage
    snapshot = storage.create_snapshot(volume_id=server.attached_volumes[0].id, is_forced=True)
    storage.wait_for_status(snapshot, interval=0.2)
    for count in "34":
        compute.reboot_server(server, "HARD")
        boots(server, count)

    (guest,) = qemu_processes(os.getppid())
    os.kill(guest, signal.SIGKILL)
    eventually(lambda: compute.get_server(server.id).status == "SHUTOFF", 60)

    basics = {"flavor_id": compute.find_flavor("m1.xs").id, "networks": "none"}
    copy = storage.wait_for_status(storage.create_volume(snapshot_id=snapshot.id), interval=0.2)
    root = {"uuid": copy.id, "source_type": "volume", "destination_type": "volume", "boot_index": 0}
    boots(compute.create_server(name="restored", block_device_mapping=[root], **basics), "3")

    other = compute.create_server(name="b", image_id=cloud.get_image_id("ubuntu-22.04"), **basics)
    eventually(lambda: compute.get_server(other.id).status == "ERROR", 60)
    assert "Add --image ubuntu-22.04=FILE" in compute.get_server(other.id).fault["message"]
    sys.exit(7)


def test_a_file_that_cannot_boot_is_refused():
    Path("tiny.raw").write_text("<html>Not found</html>")

    done = subprocess.run([*GUESTS, "--", "true"], capture_output=True, text=True)

    assert done.returncode == 1
    assert "tiny.raw: Cannot boot this image" in done.stderr


if __name__ == "__main__":
    second_session()
