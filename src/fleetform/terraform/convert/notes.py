"""What the user must know about a conversion."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fleetform.model.problems import Location, Problem

ADOPT = "Fill it in, or run `fleetform adopt` on the state, which holds every value."
_LINES_SHOWN = 8


@dataclass
class Notes:
    """Each note once, however many places it concerns."""

    places: dict[Problem, set[Location]] = field(default_factory=dict)

    def add(self, summary: str, cause: str, fix: str, at: Location) -> None:
        note = Problem(_shown(summary), _shown(cause), _shown(fix))
        self.places.setdefault(note, set()).add(at)

    def unplaced(self, key: str, cause: str, at: Location) -> None:
        """Name a key. Its value is never shown, since nothing says that it is no secret."""
        self.add(f"Cannot place {key}", cause, "", at)

    def __iter__(self) -> Iterator[Problem]:
        for note, places in sorted(self.places.items(), key=lambda pair: min(pair[1])):
            first = min(places)
            lines = sorted({at.line for at in places} - {first.line})
            also = ", ".join(map(str, lines[:_LINES_SHOWN]))
            also += f" and {len(lines) - _LINES_SHOWN} more" if lines[_LINES_SHOWN:] else ""
            also = also and f" Also on line{'s' * (len(lines) > 1)} {also}."
            yield replace(note, cause=note.cause + also, at=first)


def _shown(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:400])
