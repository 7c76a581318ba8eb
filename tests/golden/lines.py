"""Write documents and exports as few lines: one for each change, node or block."""

import json
import re
from collections import Counter, defaultdict

MARK_PREFIX = "fleetform:"
# Keys of a change are left out at these values.
USUAL = {"reason": "missing", "id": None, "loses": None}


def flow(data):
    """Return JSON data on one line, with sorted keys and no quotes round plain words."""
    if isinstance(data, dict):
        rest = {key: value for key, value in data.items() if not key.startswith(MARK_PREFIX)}
        if mark := {key.removeprefix(MARK_PREFIX): data[key] for key in data.keys() - rest}:
            rest[f"{MARK_PREFIX}*"] = mark
        return "{" + ", ".join(f"{key}: {flow(rest[key])}" for key in sorted(rest)) + "}"
    if isinstance(data, list):
        return "[" + ", ".join(map(flow, data)) + "]"
    plain = isinstance(data, str) and re.fullmatch(r"(?!true|false|null)[A-Za-z<][ -+\--~]*", data)
    return data if plain else json.dumps(data, ensure_ascii=False)


def document_lines(document):
    """Return a line for each entry of a document's maps of maps or lists, and one for the rest."""
    lines, rest = [], {}
    for key, value in sorted(document.items()):
        if isinstance(value, dict) and any(isinstance(v, dict | list) for v in value.values()):
            lines += [f"{key} {name}: {flow(value[name])}" for name in sorted(value)]
        else:
            rest[key] = value
    return [flow(rest), *lines]


def plan_lines(document):
    def field(name, old, new, forces_replacement):
        text = f"{name}: {flow(new)}" if old is None else f"{name}: {flow(old)} -> {flow(new)}"
        return f"{text} (replaces)" if forces_replacement else text

    def change(action, address, kind, node, fields, **rest):
        assert f"{address}/".startswith(f"{node}/{kind}/" if node else f"{kind}/")
        assert rest.keys() >= USUAL.keys()
        rest = {key: value for key, value in rest.items() if (key, value) not in USUAL.items()}
        parts = [field(**each) for each in fields]
        return f"{action} {address} {'; '.join([flow(rest), *parts] if rest else parts)}".strip()

    rest = dict(document)
    changes = [change(**each) for each in rest.pop("changes")]
    return document_lines(rest) + changes


def fold(lines, nodes):
    """Merge lines that differ only in the node that they name, which becomes `$node`."""
    names = "|".join(map(re.escape, sorted(nodes, key=len, reverse=True)))
    alike = defaultdict(list)
    for line in lines:
        found = re.search(rf"\b({names})\b", line)
        shape = re.sub(rf"\b{re.escape(found[0])}\b", "$node", line) if found else line
        alike[shape].append((found[0] if found else "-", line))
    return [
        f"for {' '.join(node for node, _ in same)}: {shape}" if len(same) > 1 else same[0][1]
        for shape, same in alike.items()
    ]


def blocks(files):
    """Return the statements of each top-level block of Terraform files, by its first line.

    Spacing is dropped. The digests in an offline export's pins hold the exact text.
    """
    found = defaultdict(list)
    for name, text in files.items():
        head = name
        for line in filter(None, text.splitlines()):
            if re.match(r"\w.*\{\}?$", line):
                head = f"{name} {line.removesuffix(' {')}"
                found[head] += []
            elif line != "}":
                found[name if line.startswith("#") else head].append(" ".join(line.split()))
    return dict(found)


def block_lines(new, old=None):
    """Return a line for each block, or with `old`, for what each block has gained and lost."""
    if old is None:
        return [f"{head}: {_joined(statements)}".strip() for head, statements in new.items()]
    lines = []
    for head in old | new:
        for sign, ours, theirs in ("-", old, new), ("+", new, old):
            if head in ours:
                only = list(_without(ours[head], theirs.get(head, ())))
                if only or head not in theirs:
                    lines.append(f"{sign} {head}: {_joined(only)}".strip())
    return lines


def _without(statements, others):
    left = Counter(others)
    for statement in statements:
        left[statement] -= 1
        if left[statement] < 0:
            yield statement


def _joined(statements):
    return re.sub(r"(?<=[{\[,]);|;(?= [}\]])", "", "; ".join(statements))
