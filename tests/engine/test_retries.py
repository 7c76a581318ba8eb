"""Throttling and failed polls are waited out for a time, and no longer."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleetform import Timing
from fleetform.engine.calls import Calls, CloudError, Failure
from fleetform.engine.kind import Kind
from fleetform.engine.poller import Poller
from fleetform.model.resource import State

TIMING = Timing(attempts=2, backoff=0, poll=0, poll_limit=0)


def answering(*failures):
    """Return a call that fails in each of these ways, then succeeds."""
    left = list(failures)

    def call():
        if left:
            raise CloudError("no", left.pop(0))
        return "done"

    return call


async def send(call, timing=TIMING):
    calls = Calls(timing)
    try:
        return await calls.write(call, repeatable=True)
    finally:
        calls.close()


async def poll(call, timing=TIMING):
    async def fetch(ids):
        return dict.fromkeys(ids, call())

    poller = Poller(fetch, timing)
    return await asyncio.gather(*(poller.wait(id_, bool, "be done") for id_ in "ab"))


def test_throttling_uses_up_time_and_not_attempts():
    throttles = [Failure.THROTTLED] * 10
    assert asyncio.run(send(answering(*throttles, Failure.UNSURE))) == "done"

    with pytest.raises(CloudError) as refusal:
        asyncio.run(send(answering(*throttles), replace(TIMING, retry=0)))
    assert "throttled this request" in refusal.value.fix
    with pytest.raises(CloudError):
        asyncio.run(send(answering(Failure.UNSURE, Failure.UNSURE)))


def test_waiters_outlast_failed_polls_but_not_a_refusal_or_a_long_outage():
    outage = Failure.UNSURE, Failure.THROTTLED, Failure.REFUSED
    assert asyncio.run(poll(answering(*outage))) == ["done", "done"]

    with pytest.raises(CloudError):
        asyncio.run(poll(answering(Failure.FINAL)))
    with pytest.raises(CloudError):
        asyncio.run(poll(answering(*outage), replace(TIMING, retry=0)))


def test_an_interrupt_that_comes_with_the_awaited_reading_is_not_lost():
    async def fetch(ids):
        return dict.fromkeys(ids, "done")

    async def wait():
        task = asyncio.current_task()

        def interrupting(reading):
            task.get_loop().call_soon(task.cancel)
            return True

        await Poller(fetch, TIMING).wait("a", interrupting, "be done")
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(wait())


@pytest.mark.parametrize(("settle", "undone"), [(0, True), (60, False)])
def test_a_deletion_that_the_cloud_undoes_fails_unless_the_reading_may_be_stale(settle, undone):
    states = [State.GOING, State.READY, State.READY]

    async def fetch(ids):
        return (
            {"a": SimpleNamespace(state=states.pop(0), status="idle", fault="")} if states else {}
        )

    timing = replace(TIMING, settle=settle)
    waiting = Kind.gone(SimpleNamespace(timing=timing, _poller=Poller(fetch, timing)), "a")
    if undone:
        with pytest.raises(CloudError, match="deletion ended in idle"):
            asyncio.run(waiting)
    else:
        asyncio.run(waiting)
        assert not states
