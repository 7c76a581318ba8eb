"""How each command's cost grows with ten times the nodes: python -m benchmarks.growth."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contestants import Fleetform
from benchmarks.measure import Cost, SandboxServer
from benchmarks.shapes import SHAPES
from benchmarks.trials import INSTANT
from tests.support import guard

WORKS = ("validate", "apply", "plan", "status", "export", "roll")


def costs(cloud: str, shape: str, nodes: int, works: Sequence[str]) -> dict[str, Cost]:
    measured = {}
    with SandboxServer(cloud) as server, tempfile.TemporaryDirectory() as folder:
        server.set(**INSTANT)
        ours = Fleetform(cloud, server, Path(folder, "fleet"))
        for work in works:
            ours.size(nodes, shape, generation=int(work == "roll"), batch="10%")
            measured[work] = ours.run(work)
    return measured


def cell(small: Cost, large: Cost) -> str:
    """Return the growth of CPU, memory and bytes read, then the large fleet's CPU."""
    pairs = ((getattr(small, name), getattr(large, name)) for name in ("cpu", "memory", "read"))
    return " / ".join(f"{b / a:.1f}" for a, b in pairs if a) + f" ({large.cpu:.1f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("cloud", choices=["openstack", "aws", "gcp"])
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--nodes", type=int, default=5000, help="the larger size (%(default)s)")
    parser.add_argument("--no-roll", action="store_true", help="a roll of 5,000 takes long")
    options = parser.parse_args()
    works = WORKS[:-1] if options.no_roll else WORKS
    guard.isolate_environment()
    guard.install()
    print(f"| fleet | {' | '.join(works)} |\n|{' --- |' * (len(works) + 1)}")
    for shape in options.shapes:
        sizes = options.nodes // 10, options.nodes
        small, large = (costs(options.cloud, shape, size, works) for size in sizes)
        cells = " | ".join(cell(small[work], large[work]) for work in works)
        print(f"| {options.cloud}, {shape}, {sizes[0]:,} to {sizes[1]:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
