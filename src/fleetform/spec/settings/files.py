"""The files that a node is sent over ssh."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator

from fleetform.model.problems import Problem
from fleetform.spec.limits import MAX_NODE_FILE_BYTES, MAX_NODE_FILES
from fleetform.spec.settings.base import Model, Word, refuse

PATH = "{path}"
_COMMANDS = ("check", "reload", "restart")


def _account(value: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", value, re.ASCII):
        cause = "It is a name or a number, of letters, digits, '_', '.', '@' and '-'."
        raise refuse(f"Invalid account {value}", cause, "Give owner and group one each.")
    return value


def _mode(value: str) -> str:
    if not re.fullmatch(r"0?[0-7]{3,4}", value):
        raise refuse(f"Invalid mode {value}", "It is an octal number.", 'Write it like "0640".')
    return f"{int(value, 8):04o}"


def _bytes(value: Any) -> bytes:
    """`{file:}` keeps the bytes that are not UTF-8 as surrogates."""
    if not isinstance(value, str):
        raise refuse("Invalid content", "It must be text.", "Write text, or {file: PATH}.")
    return value.encode(errors="surrogateescape")


Account = Annotated[Word, AfterValidator(_account)]


class File(Model):
    """A file on the node. Give one of `template`, `content` and `absent`."""

    template: str | None = Field(default=None, repr=False)
    """Its text as a template, which sees what `user_data_template` sees."""
    content: Annotated[bytes, PlainValidator(_bytes, json_schema_input_type=str)] | None = Field(
        default=None, repr=False
    )
    """Its bytes, which are sent as they are."""
    absent: bool = False
    """Delete it from the node."""
    owner: Account = "root"
    """The account that owns it."""
    group: Account = "root"
    """The group that owns it."""
    mode: Annotated[Word, AfterValidator(_mode)] | None = None
    """Its permissions. By default 0644, or 0600 if it holds a secret."""
    check: str | None = None
    """A command that must pass on the new copy, {path}, before that takes the old one's place."""
    reload: str | None = None
    """A command to run after a change. The node keeps serving."""
    restart: str | None = None
    """A command to run after a change. The node goes through the whole roll."""

    @property
    def command(self) -> str | None:
        return self.restart or self.reload

    def problems(self) -> Iterator[Problem]:
        if (self.template is not None) + (self.content is not None) + self.absent != 1:
            fix = "Give one. An inherited one is cleared with null."
            yield Problem("Unclear file", "It takes one of template, content and absent.", fix)
        if self.reload and self.restart:
            cause = "A change either interrupts the node or does not."
            yield Problem("Both reload and restart", cause, "Remove one.", path=("reload",))
        for name in _COMMANDS:
            if (text := getattr(self, name)) is not None and (not text.strip() or "\0" in text):
                yield Problem(f"Invalid {name}", "It is a command.", "Fill it in.", path=(name,))
        if self.check and PATH not in self.check:
            cause = f"Without {PATH} it would check the old copy."
            fix = f"Add {PATH}. A test of the files in place goes before the command, with &&."
            yield Problem("The check does not name the new copy", cause, fix, path=("check",))
        if len(self.content or b"") > MAX_NODE_FILE_BYTES:
            cause = f"The limit is {MAX_NODE_FILE_BYTES // 2**20} MiB."
            fix = "Have a command download it."
            yield Problem("The file is too large", cause, fix, path=("content",))


def path_problems(paths: list[str]) -> Iterator[Problem]:
    if len(paths) > MAX_NODE_FILES:
        cause = f"A node takes at most {MAX_NODE_FILES}, since its server's mark lists each."
        yield Problem("Too many files", cause, "Send an archive, and unpack it.", path=("files",))
        return
    for path in paths:
        root, *names = path.split("/")
        is_odd = any(name in ("", ".", "..") or len(name.encode()) > 255 for name in names)
        if root or not names or is_odd or len(path) > 1024 or not path.isprintable():
            cause = "It is absolute, on one line, and has no '.', '..' or empty part."
            fix = "Write it like /etc/app/config.yml."
            yield Problem(f"Invalid path {path}", cause, fix, path=("files", path))
        elif inner := next((other for other in paths if other.startswith(f"{path}/")), None):
            cause = f"{inner} needs it to be a folder."
            yield Problem(f"{path} cannot be a file", cause, "Remove one.", path=("files", path))
