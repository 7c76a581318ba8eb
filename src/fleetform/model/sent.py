"""What a server's mark says of the changes made inside it. A stored format: docs/marks.md."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from fleetform.model.marks import Mark
from fleetform.model.values import ITEM_DIGEST, digest, item_digest

FILES, KEYS = "files", "keys"
DIGEST, INPUT_DIGEST, NAMED_INPUTS = 8, 3, 12
LONGEST_ENTRY = ITEM_DIGEST + 2 * DIGEST + 2 + NAMED_INPUTS * INPUT_DIGEST
# A long note spans several tags, and a crash may leave the old note's last tags behind its end.
_END = "."
_NEW = "new"
# In place of a digest: a change has begun, and was not seen to end.
IN_DOUBT = "0" * DIGEST


@dataclass(frozen=True)
class SentFile:
    inputs: str = IN_DOUBT  # A digest of all that the file is made from.
    content: str = IN_DOUBT  # A digest of the file, with its owner and mode.
    is_private: bool = False  # Its lines are never shown.
    each_input: tuple[str, ...] = ()  # Short digests, to name the input that has changed.

    @property
    def is_in_doubt(self) -> bool:
        return self.content == IN_DOUBT


@dataclass(frozen=True)
class SentFiles:
    files: Mapping[str, SentFile] = field(default_factory=dict)  # By `item_digest` of the path.
    is_new: bool = False  # The server has yet to get its first files and pass its checks.

    @classmethod
    def from_mark(cls, mark: Mark) -> "SentFiles":
        entries = mark.notes.get(FILES, "").partition(_END)[0].split("-")
        files = {}
        for entry in entries:
            path, rest = entry[:ITEM_DIGEST], entry[ITEM_DIGEST:]
            if len(rest) > 2 * DIGEST:
                inputs, content, flag = rest[:DIGEST], rest[DIGEST : 2 * DIGEST], rest[2 * DIGEST]
                each = split(rest[2 * DIGEST + 1 :], INPUT_DIGEST)
                files[path] = SentFile(inputs, content, flag == "s", each)
        return cls(files, _NEW in entries)

    def note(self) -> str:
        entries = [_NEW] * self.is_new + [
            f"{path}{f.inputs}{f.content}{'s' if f.is_private else 'p'}{''.join(f.each_input)}"
            for path, f in sorted(self.files.items())
        ]
        return "-".join(entries) + _END

    def having(self, files: Mapping[str, SentFile]) -> "SentFiles":
        return replace(self, files={**self.files, **files})


@dataclass(frozen=True)
class SentKeys:
    lines: str  # A digest of all the keys, with their options and comments.
    keys: frozenset[tuple[str, str]]  # The `item_digest` of each account, with that of each key.

    @classmethod
    def of(cls, ssh_keys: Mapping[str, Iterable[str]], salt: str) -> "SentKeys":
        lines = {user: sorted(keys) for user, keys in ssh_keys.items()}
        pairs = ((user, key_of(line)) for user, keys in lines.items() for line in keys)
        keys = frozenset((item_digest(user, salt), item_digest(key, salt)) for user, key in pairs)
        return cls(digest(lines, salt, DIGEST), keys)

    @classmethod
    def from_note(cls, note: str) -> "SentKeys":
        pairs = split(note.partition(_END)[0][DIGEST:], 2 * ITEM_DIGEST)
        return cls(note[:DIGEST], frozenset((p[:ITEM_DIGEST], p[ITEM_DIGEST:]) for p in pairs))

    def note(self) -> str:
        return self.lines + "".join(user + key for user, key in sorted(self.keys)) + _END


def key_of(line: str) -> str:
    """Return the key in a line of authorized_keys, without its options and comment."""
    return next((word for word in line.split() if word.startswith("AAAA")), line.strip())


def split(text: str, width: int) -> tuple[str, ...]:
    return tuple(text[start : start + width] for start in range(0, len(text), width))
