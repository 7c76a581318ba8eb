"""Runs a gate's command, keeps the end of its output, and ends it if we end."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

_KEPT_BYTES = 16 * 1024
# A pipe holds no more than this, so one read takes all that a command has left in it.
_PIPE_BYTES = 1024 * 1024
# Standard input is a pipe from us. If it closes with no line sent, we were killed or hung up on,
# and a watcher kills the command's process group.
_WATCHED = """
exec 3<&0 </dev/null
( { read -r line <&3 || kill -9 0; } >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


async def run(command: Sequence[str], variables: Mapping[str, str]) -> tuple[int, str]:
    """Return the exit status and the end of the output.

    What the command leaves running in the background is not waited for, so the pipes are our own
    and not asyncio's, which waits for them to close.
    """
    loop, tail = asyncio.get_running_loop(), bytearray()
    (output, their_output), (their_lifeline, lifeline) = os.pipe(), os.pipe()
    os.set_blocking(output, False)

    def read() -> None:
        with suppress(BlockingIOError):
            tail.extend(os.read(output, _PIPE_BYTES))
            del tail[:-_KEPT_BYTES]

    try:
        loop.add_reader(output, read)
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _WATCHED, "fleetform", *command),
            env={**os.environ, **variables},
            stdin=their_lifeline,
            stdout=their_output,
            stderr=their_output,
            start_new_session=True,
        )
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        os.write(lifeline, b"\n")
        read()
        return status, tail.decode(errors="replace")
    finally:
        loop.remove_reader(output)
        for descriptor in output, their_output, their_lifeline, lifeline:
            os.close(descriptor)
