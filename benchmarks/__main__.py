"""Run fleetform and OpenTofu side by side. The method and the figures: docs/speed.md."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.trials import TRIALS
from tests.support import guard

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {', '.join(TRIALS)} (all)")
parser.add_argument("--nodes", type=int, help="in place of each trial's own size")
parser.add_argument("--out", type=Path, default=Path("build/benchmark"), help="(%(default)s)")
options = parser.parse_args()
if unknown := set(options.trials) - TRIALS.keys():
    parser.error(f"there is no trial {', '.join(unknown)}")
guard.isolate_environment()
guard.install()

options.out.mkdir(parents=True, exist_ok=True)
for name in options.trials or TRIALS:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        size = [options.nodes] if options.nodes else []
        for work, tool, cost in TRIALS[name](Path(folder), *size):
            print(f"{work}: {tool}: {cost}", file=sys.stderr)
            results.setdefault(work, {})[tool] = asdict(cost)
            (options.out / f"{name}.json").write_text(json.dumps(results, indent=1))

# Trials that were run earlier into the same folder are part of the report.
results = {}
for name in TRIALS:
    if (path := options.out / f"{name}.json").exists():
        results |= json.loads(path.read_text())
(options.out / "chart.svg").write_text(report.chart(results))
print(report.table(results))
