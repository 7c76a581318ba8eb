"""From a mapping's values to HCL expressions, collecting data sources and secrets on the way."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fleetform.clouds.terraform import Attr, Blocks, Code, Data, Pinned, UserData
from fleetform.model.address import Address
from fleetform.model.values import digest
from fleetform.spec.fleet import Fleet
from fleetform.spec.secrets import DISTINCTIVE
from fleetform.spec.source import read_text
from fleetform.terraform.hcl import Block, Raw, Text, inline, quoted


def label_of(address: Address) -> str:
    """Return a resource's name in Terraform. It depends on no other resource, so never moves."""
    text = address.role if address.node or not address.key else address.key
    word = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    if re.search(r"[^A-Za-z0-9_/-]", text):
        word += f"_{digest(text, 'label', 4)}"
    return word if word[0].isalpha() else f"_{word}"


def secret_pattern(secrets: Iterable[str]) -> re.Pattern[str]:
    """As in plans, a short secret is one only as a whole word, and a very short one alone."""
    patterns = [
        re.escape(text) if len(text) >= DISTINCTIVE else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
        for text in sorted(secrets, key=len, reverse=True)
        if len(text) >= 4
    ]
    return re.compile(f"({'|'.join(patterns) or '(?!)'})")


class Secret(str):
    """Text that is a variable's value as a whole. It is the variable's name."""


class Expressions:
    def __init__(
        self, fleet: Fleet, types: Mapping[Address, str], user_data: Callable[[UserData], Any]
    ) -> None:
        self._types, self._user_data = types, user_data
        self._secrets, self._names = fleet.secrets, _variable_names(fleet)
        self._pattern = secret_pattern(self._names)
        self.variables: set[str] = set()
        self.data: dict[tuple[str, str], Block] = {}

    def resolve(self, value: Any, node: str = "", key: str = "") -> Any:
        """Return plain data, Raw and Text. The instances of `node` are indexed by `key`."""
        if isinstance(value, Pinned):
            return self.resolve(value.value, node, key)
        if isinstance(value, UserData):
            return self.resolve(self._user_data(value), node, key)
        if isinstance(value, Attr):
            return Raw(f"{self.instance(value.address, node, key)}.{value.name}")
        if isinstance(value, Data):
            return Raw(f"data.{value.type}.{self._source(value)}.{value.name}")
        if isinstance(value, Code):
            parts = (inline(self.resolve(part, node, key)) for part in value.values)
            return Raw(value.template.format(*parts))
        if isinstance(value, Text):
            resolved = (self.resolve(piece, node, key) for piece in value)
            return Text(p for each in resolved for p in (each if type(each) is Text else [each]))
        if isinstance(value, dict):
            return {name: self.resolve(item, node, key) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.resolve(item, node, key) for item in value]
        if isinstance(value, Secret):
            return self._variable(value)
        return self._without_secrets(value) if isinstance(value, str) else value

    def instance(self, address: Address, node: str = "", key: str = "") -> str:
        resource = f"{self._types[address]}.{label_of(address)}"
        if not address.node:
            return resource
        return f"{resource}[{key if key and address.node == node else quoted(address.node)}]"

    def body(self, values: Mapping[str, Any]) -> list[Block | tuple[str, Any]]:
        """Return the arguments and blocks of something that does not repeat."""
        given = {name: value for name, value in values.items() if value is not None}
        nested = {name: value for name, value in given.items() if isinstance(value, Blocks)}
        return [
            *((name, self.resolve(value)) for name, value in given.items() if name not in nested),
            *(Block(name, self.body(each)) for name, blocks in nested.items() for each in blocks),
        ]

    def holds_secret(self, text: str) -> bool:
        return text in self._names or bool(self._pattern.search(text))

    def notes(self) -> Iterator[str]:
        """Explain the variables that stand for no environment variable."""
        secrets = self._secrets
        for text, name in self._names.items():
            if name in self.variables and text in secrets.computed:
                yield f"Set {name} to what {secrets.computed[text]} computes from a secret."
            elif name in self.variables and text in secrets.earlier:
                yield f"Set {name} to the secret that the cloud has, and the file no longer gives."

    def _source(self, data: Data) -> str:
        body = self.body(data.arguments)
        stem = "secret" if self.holds_secret(data.label) else data.label
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_")
        label = stem = stem if stem[:1].isalpha() else f"_{stem}"
        number = 1
        while (known := self.data.get((data.type, label))) and known.body != body:
            label = f"{stem}_{(number := number + 1)}"
        self.data[data.type, label] = Block(f'data "{data.type}" "{label}"', body)
        return label

    def _variable(self, name: str) -> Raw:
        self.variables.add(name)
        return Raw(f"var.{name}")

    def _without_secrets(self, text: str) -> str | Text:
        if text in self._names:
            return self._variable(self._names[text])
        if len(pieces := self._pattern.split(text)) == 1:
            return text
        return Text(
            self._variable(self._names[piece]) if index % 2 else piece
            for index, piece in enumerate(pieces)
        )


def is_literal(resolved: Any) -> bool:
    if isinstance(resolved, dict | list):
        return all(map(is_literal, resolved.values() if isinstance(resolved, dict) else resolved))
    return not isinstance(resolved, Raw | Text)


def _variable_names(fleet: Fleet) -> dict[str, str]:
    """Name each secret after its environment variable, or else after a node that has it."""
    names: dict[str, str] = {}
    if not fleet.secrets:
        return names
    words = {word for path in fleet.paths for word in re.findall(r"\w+", read_text(path))}
    for name in sorted(words & os.environ.keys()):
        if os.environ[name] in fleet.secrets.given:
            # Terraform keeps words such as count and version for itself, in lower case.
            names.setdefault(os.environ[name], name if name[0].isupper() else f"env_{name}")
    for key, node in fleet.nodes().items():
        if password := getattr(node.settings, "admin_pass", None):
            names.setdefault(password, label_of(Address(key, "admin_pass", key)))
    uses: Counter[str] = Counter()
    for text, setting in fleet.secrets.computed.items():
        stem = "computed_" + re.sub(r"[^A-Za-z0-9]+", "_", setting)
        uses[stem] += 1
        names.setdefault(text, stem if uses[stem] == 1 else f"{stem}__{uses[stem]}")
    rest = sorted(fleet.secrets.given - names.keys()) + sorted(fleet.secrets.earlier - names.keys())
    for number, secret in enumerate(rest, 1):
        names[secret] = f"secret_{number}"
    return {secret: name for secret, name in names.items() if secret.strip()}
