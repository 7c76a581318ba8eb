"""Members join and leave a real etcd cluster that is being written to."""

import pytest

from tests.guests.test_roll import LONGEST_GAP, once_at, run_until


def scale(etcd, count, killed_at):
    """The run is killed once, at the line that starts so, and run again."""
    etcd.group["count"], is_fatal = count, once_at(killed_at)

    with etcd.writer() as writer:
        assert run_until(etcd, is_fatal, ())
        assert not run_until(etcd, is_fatal, ())
    print(f"To {count} members: {writer}")

    assert sorted(etcd.members()) == [f"etcd-{number + 1}" for number in range(count)]
    assert writer.longest_gap <= LONGEST_GAP and etcd.lost(writer) == []
    etcd.run("plan", "--detailed-exitcode")


def volumes_of(etcd, node):
    server = etcd.cloud.compute.get_server(etcd.outputs()["nodes"][node]["instance_id"])
    return [volume.id for volume in server.attached_volumes]


@pytest.mark.guests
def test_a_member_joins_leads_and_leaves(etcd):
    scale(etcd, 4, "etcd-4/server: creating")
    etcd.make_leader("etcd-4")
    scale(etcd, 3, "etcd-4/server: deleting")


@pytest.mark.guests_long
def test_a_member_that_left_returns_to_its_old_volume(etcd):
    scale(etcd, 4, "etcd-4/server: creating")
    volumes = volumes_of(etcd, "etcd-4")
    scale(etcd, 3, "etcd-4/server: deleting")

    scale(etcd, 4, "etcd-4/server: creating")

    assert volumes_of(etcd, "etcd-4") == volumes
    scale(etcd, 3, "etcd-4/server: deleting")
