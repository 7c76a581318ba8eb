"""Run fleetform's commands in this process, whichever version is on its path.

As a program, it answers each line of JSON on stdin with one on stdout, so that a release loads
the clouds' SDKs once for all its commands.
"""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout

import fleetform
from fleetform.cli import main


def run(args):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(args)
    return {"status": status, "out": out.getvalue(), "err": err.getvalue()}


def serve():
    guard = sys.modules["tests.support.guard"]
    print(json.dumps(fleetform.__file__), flush=True)
    for request in map(json.loads, sys.stdin):
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["env"])
        reply = run(request["args"])
        assert not guard.attempts, f"the release tried to reach {guard.attempts}"
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
