import http.client
import json
import socket
import sqlite3
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fleetform.sandbox import (
    Fault,
    HttpError,
    Response,
    Router,
    Sandbox,
    Settings,
    Store,
    StoreError,
)


class Tally:
    """The smallest cloud: a POST adds its body's length to a number."""

    def __init__(self, store, settings, url):
        self.store = store

    def handle(self, request):
        total = self.store.counter("total", len(request.body))
        if request.path == "/refused":
            raise HttpError(409, "No.")
        return Response(200, total)


@pytest.fixture(autouse=True)
def tally_cloud(monkeypatch):
    monkeypatch.setitem(sys.modules, "fleetform.sandbox.tally", types.SimpleNamespace(App=Tally))


@pytest.fixture
def sandbox():
    with Sandbox("tally") as running:
        yield running


def connect(sandbox):
    return closing(http.client.HTTPConnection(sandbox.url.removeprefix("http://"), timeout=30))


def ask(sandbox, method="POST", path="/", body=b"x"):
    with connect(sandbox) as connection:
        connection.request(method, path, body)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read()), reply.headers


def total(sandbox):
    return ask(sandbox, "GET", body=None)[1]


def test_one_connection_carries_plain_and_chunked_requests(sandbox):
    with connect(sandbox) as connection:
        connection.request("POST", "/a?secret=1", b"12")
        assert connection.getresponse().read() == b"2"
        first = connection.sock
        connection.request("PUT", "/b", iter([b"345", b"6"]))
        assert connection.getresponse().read() == b"6"
        assert connection.sock is first

    assert list(sandbox.requests) == [("POST", "/a"), ("PUT", "/b")]
    assert sandbox.requests.total == 2


def test_a_request_cut_short_does_no_work(sandbox):
    with connect(sandbox) as connection:
        connection.request("POST", "/", b"12", {"Content-Length": "9"})
        connection.sock.shutdown(socket.SHUT_WR)
        assert connection.getresponse().status == 400

    assert total(sandbox) == 0


def test_a_refused_request_changes_nothing(sandbox):
    assert ask(sandbox, path="/refused")[0] == 409
    assert total(sandbox) == 0


@pytest.mark.parametrize(
    ("kind", "options", "status", "done"),
    [
        ("throttle", {}, 429, 0),
        ("error", {"status": 503}, 503, 0),
        ("drop", {}, None, 0),
        ("lost_reply", {}, None, 1),
        ("lost_reply", {"status": 500}, 500, 1),
        ("hang", {"seconds": 0.01}, 200, 1),
    ],
)
def test_each_fault_strikes_before_or_after_the_work(sandbox, kind, options, status, done):
    sandbox.inject(Fault(kind, **options))

    if status:
        assert ask(sandbox)[0] == status
    else:
        with pytest.raises(ConnectionError):
            ask(sandbox)
    assert total(sandbox) == done


def test_a_fault_skips_then_strikes_only_what_it_matches(sandbox):
    fault = sandbox.inject(Fault("throttle", "POST|PUT", "marker=", times=2, skip=1, seconds=7))

    assert ask(sandbox, "GET", "/?marker=1")[0] == ask(sandbox)[0] == 200
    replies = [ask(sandbox, path="/?marker=1") for _ in range(4)]

    assert [status for status, _, _ in replies] == [200, 429, 429, 200]
    assert replies[1][2]["Retry-After"] == "7"
    assert fault.fired == 2


def test_an_unknown_fault_is_refused_by_name():
    with pytest.raises(ValueError, match="'flood'"):
        Sandbox("tally", settings=Settings(fault_kinds=("flood",)))


def test_random_faults_repeat_with_the_seed():
    def statuses():
        settings = Settings(fault_rate=0.5, fault_kinds=("error",), seed=3)
        with Sandbox("tally", settings=settings) as sandbox:
            return [ask(sandbox)[0] for _ in range(20)]

    first = statuses()

    assert set(first) == {200, 500}
    assert statuses() == first


def test_a_hung_request_blocks_no_other_and_ends_with_the_sandbox():
    with ThreadPoolExecutor() as pool:
        with Sandbox("tally") as sandbox:
            fault = sandbox.inject(Fault("hang", "POST", seconds=3600))
            hung = pool.submit(ask, sandbox)
            while not fault.fired:
                time.sleep(0.001)
            assert total(sandbox) == 0
        assert isinstance(hung.exception(), ConnectionError)


def test_two_sandboxes_on_one_folder_are_one_cloud(tmp_path):
    with Sandbox("tally", tmp_path) as one, Sandbox("tally", tmp_path) as two:
        with ThreadPoolExecutor(8) as pool:
            seen = [reply[1] for reply in pool.map(ask, [one, two] * 50)]

        assert sorted(seen) == list(range(1, 101))


@pytest.mark.parametrize("damage", ["newer format", "not a database"])
def test_data_that_cannot_be_read_is_reported_and_left_alone(tmp_path, damage):
    file = tmp_path / "sandbox.sqlite"
    if damage == "newer format":
        Store(tmp_path).close()
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        file.write_text("someone else's notes" * 100)
    before = file.read_bytes()

    with pytest.raises(StoreError, match="Delete it to start afresh"):
        Sandbox("tally", tmp_path)
    assert file.read_bytes() == before


def test_the_store_finds_by_current_keys_in_order_of_creation():
    with closing(Store()) as store, store.transaction():
        store.index("things", lambda doc: [doc["colour"]])
        for number in range(40):
            store.put("things", str(number), {"n": number, "colour": "red"}, born=number)
        store.put("things", "0", {"n": 0, "colour": "blue"})
        store.put("things", "new", {"n": 40, "colour": "blue"})
        store.delete("things", "1")

        assert [doc["n"] for doc in store.find("things", "red")] == list(range(2, 40))
        assert [doc["n"] for doc in store.scan("things", key="blue", lag=3600)] == [0]
        older = store.scan("things", after=store.position("things", "3"), newest_first=True)
        assert [doc["n"] for doc in older] == [2, 0]


def test_events_come_out_once_and_only_when_due():
    with closing(Store()) as store, store.transaction():
        for due in 3, 1, 9:
            store.schedule(due, {"n": due})

        assert [event["n"] for _, event in store.due_events(5)] == [1, 3]
        assert [event["n"] for _, event in store.due_events(10)] == [9]


def test_the_router_tells_a_wrong_method_from_a_wrong_path():
    router = Router()
    router.route("GET", "/tags/{tag}")(print)

    assert router.match("GET", "/tags/a%20b") == (print, {"tag": "a b"})
    for method, path, status in ("PUT", "/tags/a", 405), ("GET", "/tags/a/b", 404):
        with pytest.raises(HttpError) as refusal:
            router.match(method, path)
        assert refusal.value.status == status
