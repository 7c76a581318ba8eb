"""`plan --diff` and `status --files`, for people."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from fleetform.render.lines import line, paragraph
from fleetform.render.words import Doc, printable, spans

_STYLES = {"+": "green", "-": "red", "@": "dim"}


def diff_lines(differences: list[Doc]) -> Iterator[Text]:
    for each in differences:
        yield line()
        yield line((each["path"], "bold"), f" on {spans(each['nodes'])}")
        for text in each["lines"]:
            yield line((f"  {printable(text.expandtabs())}", _STYLES.get(text[0], "")))


def remarks(states: Doc) -> dict[str, list[str]]:
    """Return each thing that is not as it was sent, with the nodes that it holds for."""
    found = defaultdict(list)
    for node, each in states.items():
        if each["error"]:
            found[f"Files not read ({each['error']})"].append(node)
        for path, state in each["files"].items():
            if state != "same":
                found[f"{path} is {state}"].append(node)
    return found


def state_lines(states: Doc, width: int) -> Iterator[Text]:
    for text, nodes in (found := remarks(states)).items():
        yield from paragraph(f"{text}: {spans(nodes)}", width, "yellow", rest="  ")
    if any(text.endswith((" edited", " missing")) for text in found):
        yield line("`fleetform apply --resend NODE` sends a node's files again.")
    elif not found:
        yield line("Each file is as it was sent." if states else "No running node has files.")
