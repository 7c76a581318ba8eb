"""Credentials, regions and projects, against the sandbox reached as a real cloud is."""

import datetime
import ipaddress
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fleetform import FleetError
from fleetform.sandbox.openstack.cloud import PROJECT_ID


@pytest.fixture
def outside(emulated):
    emulated.node("vm")
    emulated.site.sandbox = None
    return emulated


def complaint(project):
    with pytest.raises(FleetError) as caught:
        project.site.plan()
    return str(caught.value)


def test_the_plan_names_the_account_project_and_region(project):
    project.node("vm")
    name = "sandbox" if project.sandbox else "demo"
    project.site.file |= {"project": name, "region": "RegionOne"}

    target = project.site.plan().seen.target

    assert (target.account, target.project, target.region) == (name, name, "RegionOne")


def test_an_openrc_file_is_enough(outside, monkeypatch):
    for name, value in outside.sandbox.environment().items():
        monkeypatch.setenv(name, value)
    target = outside.site.plan().seen.target
    assert (target.account, target.sandbox) == ("sandbox", False)


def test_the_files_profile_comes_before_os_cloud(outside, monkeypatch):
    outside.use_profile(monkeypatch, username="ada")
    monkeypatch.setenv("OS_CLOUD", "another")
    assert outside.site.plan().seen.target.account == "ada"

    del outside.site.file["profile"]
    assert "another" in complaint(outside)
    monkeypatch.setenv("OS_CLOUD", "work")
    assert outside.site.plan().seen.target.account == "ada"


@pytest.mark.parametrize("project_", ["sandbox", PROJECT_ID])
def test_the_files_project_comes_before_that_of_the_credentials(outside, monkeypatch, project_):
    outside.use_profile(monkeypatch, project_id="0" * 32, project_name="another")
    assert "Keystone refused the credentials" in complaint(outside)

    outside.site.file["project"] = project_
    assert outside.site.plan().seen.target.project == "sandbox"


def test_an_unknown_region_is_named_with_the_nearest(outside, monkeypatch):
    outside.use_profile(monkeypatch)
    outside.site.file["region"] = "RegionOn"
    assert outside.refusal()["Unknown region RegionOn"].fix == "Did you mean RegionOne?"


def test_missing_credentials_say_where_they_come_from(outside):
    text = complaint(outside)
    assert "No usable OpenStack credentials" in text and "openrc" in text and "--sandbox" in text


def test_neither_a_wrong_password_nor_a_broken_clouds_file_is_quoted(outside, monkeypatch):
    outside.use_profile(monkeypatch, password="hunter2")
    text = complaint(outside)
    assert "Keystone refused the credentials" in text and "hunter2" not in text

    outside.site.path.with_name("clouds.yaml").write_text("clouds: {password: 'hunter2")
    text = complaint(outside)
    assert "not valid YAML" in text and "hunter2" not in text


def test_an_endpoint_that_does_not_answer_is_named(outside, monkeypatch):
    with socket.socket() as closed:  # Bound, so that it stays ours, but not listening.
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        outside.use_profile(monkeypatch, auth_url=f"{url}/v3")
        text = complaint(outside)
    assert f"no answer from identity at {url}" in text and "VPN" in text


@pytest.fixture
def private_keystone(outside, tmp_path):
    """The sandbox's Keystone behind a certificate that nobody trusts: its URL, and that file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "private")])
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    ca, secret = tmp_path / "ca.pem", tmp_path / "key.pem"
    ca.write_bytes(
        certificate.add_extension(host, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    secret.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            with urlopen(Request(outside.sandbox.url + self.path, body)) as reply:
                self.send_response(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ca, secret)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/identity/v3", str(ca)
        server.shutdown()


@pytest.mark.parametrize("auth_type", ["password", "v3password"])
def test_a_private_ca_is_explained_and_then_trusted(
    outside, private_keystone, monkeypatch, auth_type
):
    url, ca = private_keystone
    outside.use_profile(monkeypatch, {"auth_type": auth_type}, auth_url=url)
    text = complaint(outside)
    assert "cannot trust https://127.0.0.1" in text and "OS_CACERT" in text

    outside.use_profile(monkeypatch, {"auth_type": auth_type, "cacert": ca}, auth_url=url)
    assert outside.site.plan().is_new
