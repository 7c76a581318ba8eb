"""The plan, for a terminal."""

from collections.abc import Iterator

from rich.text import Text

from fleetform.render.fold import Field, Fold, Item, fold
from fleetform.render.lines import flow, line, paragraph
from fleetform.render.words import SIGNS, STYLES, Doc, account, counted, place, spans

# The heading already says these.
_PLAIN_REASONS = ("missing", "destroy")
# Of a new resource: bookkeeping, and what goes without saying.
_UNSAID_FIELDS = ("group", "home", "ip_count", "keep")
_UNSAID_VALUES = ("power_state=active", "power_state=running", "enabled=yes", "ips=any")
_BATCHES_SHOWN = 8


def plan_lines(plan: Doc, width: int = 80) -> Iterator[Text]:
    yield from paragraph(title(plan), width, "bold")
    yield from whereabouts(plan["target"], width)
    yield line()
    for block in change_blocks(plan, width):
        yield from block
        yield line()
    if remarks := list(footnotes(plan)):
        for label, text, style in remarks:
            yield from paragraph(f"{label}: {text}", width, style, rest="  ")
        yield line()
    yield line((summary(plan), "bold"))


def whereabouts(target: Doc, width: int) -> list[Text]:
    who, where = account(target)
    if len(rows := paragraph(f"{who}, {where}", width)) == 1:
        return rows
    return [*paragraph(f"{who},", width), *paragraph(where, width)]


def title(plan: Doc) -> str:
    new = " (new fleet)" if plan["new_fleet"] and not plan["destroy"] else ""
    verb = "Destroy fleet" if plan["destroy"] else "Fleet"
    return f"{verb} {plan['fleet']}{new} on {place(plan['target'])}"


def summary(plan: Doc) -> str:
    counts = [f"{number} to {action}" for action, number in plan["summary"].items() if number]
    if counts:
        return f"Plan: {', '.join(counts)}."
    return "No changes. " + (
        "There is nothing to destroy." if plan["destroy"] else "The cloud matches the file."
    )


def footnotes(plan: Doc) -> Iterator[tuple[str, str, str]]:
    """Yield the label, text and style of what follows the changes."""
    for roll in plan["rolls"]:
        batches = [spans(batch) for batch in roll["batches"]]
        if len(batches) > _BATCHES_SHOWN:
            batches[3:-1] = [f"{len(batches) - 4} more batches"]
        label = f"Roll of {roll['group']}" if roll["group"] else "Roll"
        yield label, ", then ".join(batches), ""
    if kept := plan["retained"]:
        yield "Retained", f"{retained(kept)}. To delete them, add --delete-data.", ""
    if quotas := plan["quotas"]:
        amounts = (f"{q['name']} {q['needed']}/{q['free']}" for q in quotas)
        yield "Quota needed/free", ", ".join(amounts), "dim"
        if short := [q["name"] for q in quotas if q["needed"] > q["free"]]:
            yield "Quota too small", ", ".join(short), "bold red"
    for note in plan["notes"]:
        yield "Note", note, "yellow"


def retained(volumes: list[Doc]) -> str:
    by_role: dict[str, list[str]] = {}
    for volume in volumes:
        role = volume["address"].removeprefix(f"{volume['node']}/")
        by_role.setdefault(role, []).append(volume["node"] or "the fleet")
    return "; ".join(f"{role} of {spans(nodes)}" for role, nodes in by_role.items())


def change_blocks(plan: Doc, width: int) -> Iterator[list[Text]]:
    for each in fold(plan["changes"]):
        yield list(_fold(each, width))


def _fold(each: Fold, width: int) -> Iterator[Text]:
    if each.nodes:
        count = f" ({counted(len(each.nodes), 'node')})" if each.nodes[1:] else ""
        heading = f"{SIGNS[each.action]} {spans(each.nodes)}{count}"
        yield from paragraph(heading, width, f"bold {STYLES[each.action]}", rest="  ")
    else:
        yield line(("Shared", "bold"))
    for item in each.items:
        yield from _item(item, each, width)


def _item(item: Item, within: Fold, width: int) -> Iterator[Text]:
    head = line("  ", (f"{SIGNS[item.action]} {item.role}", STYLES[item.action]))
    # Where fields are listed, a reason that only names them says nothing more.
    obvious = item.reason in _PLAIN_REASONS or (item.fields and item.reason.endswith(" changed"))
    words = [] if obvious else [line((f"({item.reason})", "dim"))]
    if item.action == "create":
        told = (field for field in item.fields if not _goes_unsaid(field, item, within))
        words += (word for field in told for word in _settings(field, width - 6))
    if item.disrupts:
        words.append(line(("takes the node down", "yellow")))
    if item.loses:
        words.append(line((f"loses {item.loses}", "bold red")))
    if fate := _boot_volume(item, within):
        words.append(line((fate, "bold")))
    yield from flow(head, words, width, 6)
    if item.action != "create":
        for field in item.fields:
            yield from _difference(field, width)


def _boot_volume(item: Item, within: Fold) -> str | None:
    """Say what becomes of a replaced server's root disk, where that is a volume of its own."""
    if item.kind != "server" or item.action != "replace" or item.loses:
        return None
    volume = next((other.action for other in within.items if other.kind == "boot_volume"), None)
    if volume in ("create", "replace"):
        return "boot volume remade"
    # A server that never ran loses nothing either, wherever it boots from.
    is_broken = item.reason.startswith("it is ")
    return "boot volume kept" if volume != "delete" and not is_broken else None


def _goes_unsaid(field: Field, item: Item, within: Fold) -> bool:
    value = field.variants[0][1] or ""
    if field.name in _UNSAID_FIELDS:
        return True
    if field.variants[1:] or "." in field.name:
        return False
    if value in ("no", item.role.partition("/")[2]) or f"{field.name}={value}" in _UNSAID_VALUES:
        return True
    # The parts that it refers to have lines of their own; only a floating IP chooses among them.
    roles = {other.role for other in within.items}
    return item.kind != "floating_ip" and roles >= set(value.split(", "))


def _settings(field: Field, room: int) -> Iterator[Text]:
    for _, new, nodes in field.variants:
        setting = line((f"{field.name}=", "dim"), new or "")
        setting.truncate(max(room, 20), overflow="ellipsis")
        yield setting + line((f" ({nodes})" if nodes else "", "dim"))
    if field.unshown:
        yield _unshown(field)


def _difference(field: Field, width: int) -> Iterator[Text]:
    for old, new, nodes in field.variants:
        head = line(f"      {field.name}: {old or '(none)'}")
        arrow = line(("-> ", "dim"), new or "(none)")
        if head.cell_len + 1 + arrow.cell_len > width:
            yield head
            head = line(" " * 7)
        head += line(" ") + arrow
        words = [line((f"({nodes})", "dim"))] if nodes else []
        if field.forces_replacement:
            words.append(line(("forces replacement", "bold magenta")))
        yield from flow(head, words, width, 8)
    if field.unshown:
        yield line("      ") + _unshown(field)


def _unshown(field: Field) -> Text:
    return line((f"{field.name}: {counted(field.unshown, 'more value')}, see --json", "dim"))
