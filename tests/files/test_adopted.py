"""Files reach servers that fleetform did not build."""

from tests.terraform.support import Desk
from tests.terraform.test_marks import handed_over


def test_an_adopted_server_gets_its_files_and_stays_the_same_server(
    everywhere, monkeypatch, capsys
):
    site, group = everywhere, everywhere.file["groups"]["db"]
    later = {name: group.pop(name) for name in ("ssh", "files", "rollout")}
    desk = Desk(site, monkeypatch, capsys)
    desk.run("adopt", handed_over(desk), "--yes")
    before = {node: server.id for node, server in site.servers().items()}

    site.group("db", **later)
    site.converge()

    assert site.machines.read("/srv/running") == dict.fromkeys(before, "work_mem = 4MB\n")
    assert {node: server.id for node, server in site.servers().items()} == before
