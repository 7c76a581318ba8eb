"""What it costs to refuse input that is past a limit: python -m benchmarks.limits."""

import json
import tempfile
from pathlib import Path

from benchmarks.contestants import PROGRAM, Fleetform
from benchmarks.measure import NoServer, measure
from benchmarks.shapes import fleet_file

REFUSED = 1  # The exit status.
FILES = {
    "a list of 600,000 values": {"vars": {"list": [1] * 600_000}},
    "a file of 5 MB": {"vars": {"text": "x" * 5_000_000}},
    "a million nodes": {"groups": {"app": {"count": 1_000_000}}},
}
TEMPLATES = {
    "a template that makes 1 TB": "{{ [['x' * 1000000] * 1000] * 1000 }}",
    "a template that sums long lists": "{{ ([[1] * 1000] * 20000) | sum(start=[]) }}",
    "a template that loops on and on": (
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    ),
    "a heavy template for each node": "{% for a in range(50000) %}{% endfor %}{{ node }}",
}


def main() -> None:
    templates = {
        name: {"groups": {"app": {"count": 1000, "metadata": {"note": text}}}}
        for name, text in TEMPLATES.items()
    }
    print("| input | wall s | peak MB |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        ours = Fleetform("openstack", NoServer(), Path(folder, "fleet"))
        for name, settings in (FILES | templates).items():
            file = fleet_file("openstack", "bare", 1) | settings
            (ours.folder / "fleet.yaml").write_text(json.dumps(file))
            cost = measure([PROGRAM, "validate"], ours.folder, ours.env, ours.server, REFUSED)
            print(f"| {name} | {cost.wall:.1f} | {cost.memory} |", flush=True)


if __name__ == "__main__":
    main()
