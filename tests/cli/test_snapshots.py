def test_snapshot_and_restore_ask_first_and_report_as_json(cli, shop):
    shop.group("app", count=1, volumes={"data": {"size": 1}})
    shop.converge()
    assert "no snapshots" in cli("snapshot", "--list").out
    assert "No TARGET" in cli("snapshot", status=1).words
    assert "Both --name and --list" in cli("snapshot", "--list", "--name", "a", status=1).words
    assert "Add --yes" in cli("snapshot", "app", status=1).words

    assert cli("snapshot", "app", "--yes", "--json").json["summary"]["create"] == 1

    [taken] = cli("snapshot", "--list", "--json").json["snapshots"]
    assert list(shop.backend.snapshots(shop.name)) == [taken["id"]]
    assert f"app-1 data {taken['name']} 1 ready" in cli("snapshot", "app-1", "--list").words
    shown = cli("restore", "app", "--to", taken["name"], status=1).words
    assert f"restored to {taken['name']}" in shown and "stopped for the restore" in shown
    assert cli("restore", "app", "--to", taken["name"], "--yes", "--json").json["ok"]
    cli("plan", "--detailed-exitcode")
