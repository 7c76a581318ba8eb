"""Credentials and endpoints. Every server here is the test's own, on loopback."""

import os
import socket
import subprocess
import sys

import pytest

import fleetform
from fleetform import FleetError
from tests.support.tls import behind_tls


@pytest.fixture
def plan(site, monkeypatch):
    """Plans as against real AWS, with the endpoint and the keys in the environment."""
    site.group("app", count=1)
    for name, value in site.sandbox.environment().items():
        monkeypatch.setenv(name, value)

    def run():
        with fleetform.Connection(site.load(), timing=site.timing) as connection:
            return connection.plan()

    return run


@pytest.fixture
def nowhere():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_the_plan_names_the_account_and_the_region(plan):
    target = plan().seen.target
    assert (target.project, target.region, target.sandbox) == ("123456789012", "us-east-1", False)
    assert target.account.startswith("arn:aws:")


def test_a_profile_gives_keys_region_and_endpoint(site, plan, monkeypatch, tmp_path):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    keys = "aws_access_key_id = a\naws_secret_access_key = b"
    (tmp_path / "config").write_text(f"[profile work]\nregion = us-east-1\n{keys}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    del site.file["region"]

    with pytest.raises(FleetError, match="Add `region` to the file"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
        plan()
    site.file["profile"] = "wrok"
    with pytest.raises(FleetError, match=r"(?s)wrok.*list-profiles"):
        plan()
    site.file["profile"] = "work"
    assert plan().is_new


def test_missing_credentials_say_where_to_get_some(plan, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(FleetError, match=r"(?s)no usable AWS credentials.*aws configure"):
        plan()


def test_an_unreachable_endpoint_is_named(plan, monkeypatch, nowhere):
    monkeypatch.setenv("AWS_ENDPOINT_URL", nowhere)
    with pytest.raises(FleetError, match=rf"(?s){nowhere}/? cannot be reached.*AWS_ENDPOINT_URL"):
        plan()


def test_a_sandbox_run_reads_no_profile_endpoint_or_proxy(site, monkeypatch, tmp_path, nowhere):
    (tmp_path / "broken").write_text("[not ini")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "broken"))
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EC2", "HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, nowhere)
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAPRODUCTION")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    signed, handle = set(), site.sandbox.app.handle

    def noting(request):
        signed.add(request.headers["authorization"].partition("=")[2].partition("/")[0])
        return handle(request)

    monkeypatch.setattr(site.sandbox.app, "handle", noting)
    site.group("app", count=1)
    site.converge()
    assert signed == {"sandbox"}


def test_a_private_ca_gets_advice_that_works(site, plan, monkeypatch, tmp_path):
    site.group("app", count=0)
    with behind_tls(site.sandbox, tmp_path / "ca.pem") as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(FleetError, match=r"(?s)is not trusted.*AWS_CA_BUNDLE"):
            plan()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert plan().is_new


def test_a_role_that_needs_an_mfa_code_says_so_where_nobody_can_type_one(site, tmp_path):
    site.group("app", count=1)
    site.file["profile"] = "admin"
    site.load()
    (tmp_path / "config").write_text(
        "[profile me]\naws_access_key_id = a\naws_secret_access_key = b\n"
        "[profile admin]\nsource_profile = me\nrole_arn = arn:aws:iam::123456789012:role/admin\n"
        "mfa_serial = arn:aws:iam::123456789012:mfa/me\n"
    )
    ended = subprocess.run(
        [sys.executable, "-m", "fleetform", "plan"],
        cwd=tmp_path,
        env=os.environ | site.sandbox.environment() | {"AWS_CONFIG_FILE": str(tmp_path / "config")},
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # It has no terminal then.
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 1
    assert "needs an MFA code" in ended.stderr and "export-credentials" in ended.stderr
    assert "Interrupted" not in ended.stderr
