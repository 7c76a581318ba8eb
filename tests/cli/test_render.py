"""`render` prints what a server would boot with."""

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ada"
TEMPLATE = """#!/bin/sh
join {{ groups.app[0].ip }} as {{ node }}
login {{ vars.pw | urlencode }} {{ vars.pw | length }}
"""


def test_it_prints_what_is_sent_with_real_peers_and_no_secret(cli, shop, monkeypatch):
    monkeypatch.setenv("PW", "hunter 2")
    shop.file["vars"] = {"pw": {"env": "PW"}}
    shop.group("app", user_data_template=TEMPLATE)
    hidden = "#!/bin/sh\njoin {} as app-2\nlogin (hidden) (hidden)\n"

    early = cli("render", "app-2")
    assert early.out == hidden.format("192.0.2.1")
    assert "192.0.2.1 stands in" in early.words

    shop.apply()
    servers = shop.servers()
    assert cli("render", "app-2", "--json").json == {
        "format_version": 1,
        "fleet": "demo",
        "node": "app-2",
        "user_data": hidden.format(servers["app-1"].ips[0]),
        "secrets_hidden": True,
        "stand_ins": [],
    }
    assert cli("render", "app-2", "--show-secrets").out == shop.backend.user_data(servers["app-2"])


def test_a_secret_is_hidden_before_the_parts_are_joined_and_encoded(cli, shop, monkeypatch):
    from email import message_from_string

    monkeypatch.setenv("PW", "#!hunter2")
    shop.file["vars"] = {"pw": {"env": "PW"}}
    shop.group("app", user_data_template="#!/bin/sh\né {{ vars.pw }}\n", ssh_keys={"ada": KEY})

    parts = message_from_string(cli("render", "app-1").out).get_payload()
    assert parts[0].get_payload(decode=True).decode() == "#!/bin/sh\né (hidden)\n"

    shop.group("app", user_data_template={"env": "PW"})
    assert cli("render", "app-1").out == "(hidden)"


def test_it_says_when_there_is_nothing_to_print(cli):
    nothing = cli("render", "app-1")

    assert (nothing.out, nothing.words) == ("", "app-1 has no user data.")
    assert "such as app-1" in cli("render", "app", status=1).words
    assert "Unknown node app-3" in cli("render", "app-3", status=1).words
