"""The order of a run's steps, as its listener was told."""


def assert_in_order(events, earlier, later):
    """One step, such as "ready db-1/roll", succeeded before another, named by its start, began."""
    told = [(e.phase, f"{e.verb} {e.address}") for e in events if not isinstance(e, str)]
    ended = next(i for i, e in enumerate(told) if e[0] == "done" and e[1].startswith(earlier))
    began = next(i for i, e in enumerate(told) if e[0] == "started" and e[1].startswith(later))
    assert ended < began, f"{later} began before {earlier} had ended"
