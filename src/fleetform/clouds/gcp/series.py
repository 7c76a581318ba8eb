"""What each machine series takes, where Compute's API does not say.

Compute would refuse the rest only once the old instance is gone. A series that is not listed here
is left to Compute.
"""

_PERSISTENT = ("pd-standard", "pd-balanced", "pd-ssd", "pd-extreme")
_HYPERDISK_ONLY = ("n4", "n4a", "n4d", "c4", "c4a", "c4d", "m4", "x4", "a4", "a4x", "g4", "h4d")
_NO_STANDARD_DISK = ("c3", "c3d", "h3", "z3", "m3", "a3", "g2")
# Any local SSDs of these come with the machine type.
_NO_ADDED_SSDS = (
    "e2",
    "t2a",
    "t2d",
    "m2",
    "h3",
    "c3",
    "c3d",
    "n4",
    "n4a",
    "n4d",
    "c4",
    "c4a",
    "c4d",
)
_LOCAL_SSDS = {
    **dict.fromkeys(_NO_ADDED_SSDS, (0,)),
    "n1": (*range(9), 16, 24),
    "n2": (0, 1, 2, 4, 8, 16, 24),
    "n2d": (0, 1, 2, 4, 8, 16, 24),
}
_FEWEST_SSDS = {"n2": {12: 2, 22: 4, 42: 8, 82: 16}, "n2d": {32: 2, 64: 4, 96: 8}}  # From vCPUs.
WITH_GPUS = ("a2", "a3", "a4", "a4x", "g2", "g4")


def series_of(flavor: str) -> str:
    series = flavor.partition("-")[0]
    return "n1" if series == "custom" else series


def refused_disks(flavor: str) -> tuple[str, ...]:
    series = series_of(flavor)
    if series in _HYPERDISK_ONLY or flavor.endswith("-metal"):
        return _PERSISTENT
    return _PERSISTENT[:1] if series in _NO_STANDARD_DISK else ()


def default_disk(flavor: str) -> str:
    """Return the cheapest type of disk that a machine type takes."""
    types = ("pd-standard", "pd-balanced", "hyperdisk-balanced")
    return next(each for each in types if each not in refused_disks(flavor))


def ssd_counts(flavor: str) -> list[int] | None:
    """Return how many local SSDs a machine type can be given, if we know."""
    series = series_of(flavor)
    if series not in _LOCAL_SSDS or "lssd" in flavor:
        return None
    cpus = next((int(part) for part in flavor.split("-") if part.isdecimal()), 0)
    steps = _FEWEST_SSDS.get(series, {})
    fewest = max((count for size, count in steps.items() if cpus >= size), default=0)
    return [count for count in _LOCAL_SSDS[series] if not count or count >= fewest]
