"""The command lines of the current code and of a release, called alike."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.compatibility import worker

HERE = Path(__file__).parent
TABLE = (HERE / "releases.txt").read_text(encoding="utf-8").splitlines()
RELEASES = [line.split()[0] for line in TABLE if line and not line.startswith("#")]


class Current:
    """Runs commands in the current folder, always on a sandbox."""

    def __call__(self, *args, status=0):
        ran = self._run([*map(str, args), "--sandbox"])
        assert ran["status"] == status, ran["out"] + ran["err"]
        return ran["out"]

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status))

    def _run(self, args):
        return worker.run(args)


class Release(Current):
    """A release in a process of its own. It is installed if it is not there."""

    def __init__(self, version):
        script = HERE.parents[1] / "scripts" / "install-release"
        installed = subprocess.run([script, version], capture_output=True, text=True)
        assert installed.returncode == 0, installed.stderr
        self.version = version
        self.folder = Path(installed.stdout.strip())

    def __enter__(self):
        # The loopback guard is on PYTHONPATH already, and must stay there.
        path = os.pathsep.join([str(self.folder / "src"), os.environ["PYTHONPATH"]])
        self._process = subprocess.Popen(
            [sys.executable, "-P", worker.__file__],
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert Path(self._reply()).is_relative_to(self.folder), "this is not the release's code"
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def _run(self, args):
        request = {"args": args, "cwd": os.getcwd(), "env": dict(os.environ)}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._reply()

    def _reply(self):
        line = self._process.stdout.readline()
        assert line, "the release's process has ended; see its stderr"
        return json.loads(line)


def assert_keeps(new, old):
    """Later releases may add keys to a JSON document and notes to a plan, and change nothing."""
    if "changes" in old:  # The changelog says that this undocumented key is gone.
        old = old | {"changes": [_without("disrupts", change) for change in old["changes"]]}
    if "plan" in old:
        assert_keeps(new["plan"], old["plan"])
        old = _without("plan", old)
    assert _without_additions(new, old) == old


def _without(key, document):
    return {name: value for name, value in document.items() if name != key}


def _without_additions(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        if "notes" in old:
            new = new | {"notes": [note for note in new["notes"] if note in old["notes"]]}
        return {key: _without_additions(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(_without_additions, new, old))
    return new
