"""The POSIX shell scripts that change a node's files, and run its commands.

A new copy is staged in a folder beside its file, so that a rename puts it in place. The old copy
is kept in a journal until the node has passed its checks. A journal that a killed run has left is
never overwritten: it has the last copies that are known to work.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from shlex import quote

from fleetform.spec.settings.files import PATH

_FUNCTIONS = r"""
state=/var/lib/fleetform lock=/run/fleetform.pid
fail() { printf '%s\n' "$*"; exit 1; }
# With no PATH, only the shell's own printf can run, so the bytes are on no command line.
put() { PATH=/nonexistent printf "$1"; }
exists() { [ -e "$1" ] || [ -h "$1" ]; }
# The folder above may belong to another account, which could swap this one for a link.
enter() { cd -P "$1" && [ -O . ] && [ "${PWD##*/}" = "${1##*/}" ] || fail "$1 is not ours"; }
make_folder() { rm -rf "${1%-*}"-*; mkdir -m 711 "$1"; enter "$1"; }
keep() {
  if exists "$1" || exists "$1.none"; then :
  elif exists "$2"; then cp -pP "$2" "$1.part"; mv -f "$1.part" "$1"
  else : >"$1.none"
  fi
}
restore() {
  if exists "$1.none"; then rm -f "$2"
  elif exists "$1"; then make_folder "$3"; cp -pP "$1" old; mv -f old "$2"; cd /; rmdir "$3"
  else return 0
  fi
  restored=yes
}
# Output goes to a file, so that a lost connection does not end the command.
attempt() {
  label=$1 status=0; shift
  (cd /; umask 022; exec "$@" sh "$state/command") >"$state/output" 2>&1 || status=$?
  [ $status = 0 ] && [ $# != 0 ] || said=$(tail -n 10 "$state/output")
  rm -f "$state/command" "$state/output"
  [ $status != 137 ] || fail "$label was killed, or did not end in time: $said"
  [ $status = 0 ] || fail "$label exited with $status${said:+: }$said"
}
# A request whose run was killed may still be at work.
while [ -s $lock ] && read -r pid <$lock && [ "$pid" != $$ ] && kill -0 "$pid" 2>/dev/null; do
  sleep 1
done
echo $$ >$lock
trap ': >$lock' EXIT
[ -d $state ] || mkdir -p $state
"""
_ESCAPED = re.compile(rb"[^ -~]|[%\\'-]")
_BYTES_PER_LINE = 4096


@dataclass(frozen=True)
class Parcel:
    path: str
    data: bytes | None = field(repr=False)  # None deletes the file.
    owner: str = "root:root"
    mode: str = "0600"
    check: str | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(self.path.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Transaction:
    """Files that change together."""

    name: str  # Of its journal.
    parcels: Sequence[Parcel]
    token: str  # Keeps its folders apart from those of a connection that is still closing.
    commands: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 600  # For each command.

    def stage(self) -> str:
        """Write the new copies and check them. The node's files stay as they are."""
        lines = [
            f"[ ! -d {quote(p.path)} ] || fail {quote(p.path)} is a folder" for p in self.parcels
        ]
        for parcel in self._written:
            above, copy = quote(parcel.path.rpartition("/")[0] or "/"), quote(self._name(parcel))
            lines += (
                f"[ -d {above} ] || (umask 022; mkdir -p {above})",
                f"make_folder {quote(self._folder(parcel))}",
                *_write(parcel.data or b"", copy),
                f"chown {quote(parcel.owner)} {copy}",
                f"chmod {parcel.mode} {copy}",
            )
        for parcel in self._written:
            if parcel.check:
                copy = self._folder(parcel) + self._name(parcel)[1:]
                check = _with_path(parcel.check, copy)
                lines.append(f"export FLEETFORM_PATH={quote(copy)}")
                lines += self._attempt(
                    check, f"the check of {parcel.path}, `{parcel.check.strip()}`,"
                )
        return _script(lines, self.variables)

    def swap(self) -> str:
        """Put the staged copies in place, and run the commands."""
        journal, paths = f"$state/{self.name}", [quote(p.path) for p in self.parcels]
        copies = [quote(self._folder(p) + self._name(p)[1:]) for p in self._written]
        lines = [f"[ -d {journal} ] || mkdir {journal}"]
        lines += (f"keep {journal}/{p.id} {quote(p.path)}" for p in self.parcels)
        lines += (f"sync {journal} {' '.join(copies)}", "trap '' HUP TERM")
        for parcel, path in zip(self.parcels, paths, strict=True):
            move = f"enter {quote(self._folder(parcel))}; mv -f {quote(self._name(parcel))} {path}"
            lines.append(f"rm -f {path}" if parcel.data is None else move)
        lines += ("trap - HUP TERM", "cd /", self.discard())
        return _script([*lines, *self._run_commands()], self.variables)

    def revert(self, always_run: bool = False) -> str:
        """Put the old copies back and, if there were any, run the commands again."""
        lines = [f"restored={'yes' * always_run}", self.discard()]
        lines += (
            f"restore $state/{self.name}/{p.id} {quote(p.path)} {quote(self._folder(p))}"
            for p in self.parcels
        )
        lines += ('[ "$restored" ] || exit 0', *self._run_commands(), f"rm -rf $state/{self.name}")
        return _script(lines, self.variables)

    def commit(self) -> str:
        """Forget the old copies, once the new ones would outlast a power cut."""
        folders = {quote(p.path.rpartition("/")[0] or "/") for p in self._written}
        return _script([f"sync $state {' '.join(sorted(folders))}", f"rm -rf $state/{self.name}"])

    def discard(self) -> str:
        folders = " ".join(quote(self._folder(parcel)) for parcel in self._written)
        return f"rm -rf {folders}" if folders else ":"

    @property
    def _written(self) -> list[Parcel]:
        return [parcel for parcel in self.parcels if parcel.data is not None]

    def _folder(self, parcel: Parcel) -> str:
        return f"{parcel.path.rpartition('/')[0]}/.fleetform-{parcel.id}-{self.token[:8]}"

    def _name(self, parcel: Parcel) -> str:
        """A checker may go by the file's name."""
        return f"./{parcel.path.rpartition('/')[2]}"

    def _run_commands(self) -> Iterator[str]:
        for command in self.commands:
            yield from self._attempt(command, f"`{command.strip()}`")

    def _attempt(self, command: str, label: str) -> Iterator[str]:
        yield from _write(command.encode(), "$state/command")
        yield f"attempt {quote(label)} timeout -s KILL {ceil(self.seconds)}"


def run(command: str, variables: Mapping[str, str]) -> str:
    """Print a command's last lines. Nothing cuts it short: it may be a package upgrade."""
    lines = _write(command.encode(errors="surrogateescape"), "$state/command")
    label = quote(f"`{command.encode(errors='replace').decode()}`")
    return _script([*lines, f"attempt {label}", 'printf %s "$said"'], variables)


def _script(lines: Iterable[str], variables: Mapping[str, str] = {}) -> str:
    exports = (f"export FLEETFORM_{name.upper()}={quote(text)}" for name, text in variables.items())
    return "\n".join([_FUNCTIONS, *exports, *lines])


def _with_path(check: str, path: str) -> str:
    """Fill in the path, in quotes or not. A path that a shell could misread goes by a variable."""
    word = path if quote(path) == path else '"$FLEETFORM_PATH"'
    return re.sub(rf"""(["']?){re.escape(PATH)}\1""", lambda _: word, check)


def _write(data: bytes, target: str) -> Iterator[str]:
    yield "{ :"
    for start in range(0, len(data), _BYTES_PER_LINE):
        piece = data[start : start + _BYTES_PER_LINE]
        yield f"put '{_ESCAPED.sub(_octal, piece).decode()}'"
    yield f"}} >{target}"


def _octal(found: re.Match[bytes]) -> bytes:
    return b"\\%03o" % found[0][0]
