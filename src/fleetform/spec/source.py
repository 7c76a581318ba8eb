"""From bytes on disk to text."""

import codecs
import gzip
import io
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from fleetform.model.problems import FleetError, Location, Problem, suggest
from fleetform.spec.limits import MAX_FILE_BYTES


@dataclass(frozen=True)
class Source:
    """A file's exact text, and what it takes to write it back the same way."""

    text: str
    encoding: str
    data: bytes = field(repr=False)

    def encode(self, text: str) -> bytes:
        if self.encoding in ("utf-16", "utf-32"):  # These would write this machine's byte order.
            order = "le" if self.data.startswith(codecs.BOM_LE) else "be"
            return f"\N{BYTE ORDER MARK}{text}".encode(f"{self.encoding}-{order}")
        return text.encode(self.encoding)


def read_text(path: str | Path, limit: int = MAX_FILE_BYTES) -> str:
    """Return a file's text, whatever its Unicode encoding, with no BOM and with LF line ends."""
    return read_source(path, limit).text.replace("\r\n", "\n")


def read_exactly(path: Path) -> str:
    """Return a file's bytes as they are. Those that are not UTF-8 become surrogates."""
    return _read_bytes(path, MAX_FILE_BYTES).decode(errors="surrogateescape")


def read_user_data(path: Path) -> str:
    """As `read_text`, but the file may be gzipped."""
    data = _read_bytes(path, MAX_FILE_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            cause = "It is cut off or damaged."
            raise FleetError(Problem("Cannot unpack the file", cause, "Make it again.")) from None
        _check_size(data, MAX_FILE_BYTES, path)
    return _decode(data, path).text.replace("\r\n", "\n")


def read_source(path: str | Path, limit: int = MAX_FILE_BYTES) -> Source:
    return _decode(_read_bytes(Path(path), limit), path)


def _decode(data: bytes, path: str | Path) -> Source:
    encoding = json.detect_encoding(data)
    try:
        return Source(data.decode(encoding), encoding, data)
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode(encoding, "replace").split("\n")
        raise FleetError(
            Problem(
                f"The file is not {error.encoding.upper()} text",
                "It is in an older encoding, is cut off, or is not text at all.",
                "Save it as UTF-8.",
                Location(str(path), len(lines), len(lines[-1]) + 1),
            )
        ) from None


def _read_bytes(path: Path, limit: int) -> bytes:
    at = Location(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        cause = f"{path.absolute()} does not exist."
        raise FleetError(Problem("No such file", cause, _nearest_file(path), at)) from None
    except (OSError, ValueError) as error:
        cause = f"{getattr(error, 'strerror', None) or error}."
        fix = "Check the path and its permissions."
        raise FleetError(Problem("Cannot read the file", cause, fix, at)) from None
    _check_size(data, limit, path)
    return data


def _check_size(data: bytes, limit: int, path: Path) -> None:
    if len(data) > limit:
        cause = f"The limit is {limit // 2**20} MiB."
        raise FleetError(
            Problem("The file is too large", cause, "Check the path.", Location(str(path)))
        )


def _nearest_file(path: Path) -> str:
    try:
        near = suggest(path.name, (other.name for other in path.parent.iterdir()))
    except OSError:
        near = ""
    return near if near.startswith("Did you mean") else "Check the path."
