"""The plan, for a pull request."""

import re

from fleetform.render.plan import change_blocks, footnotes, node_summary, summary, title
from fleetform.render.words import Doc, account, printable


def plan_markdown(plan: Doc) -> str:
    parts = [
        f"### {_text(title(plan))}",
        _text(", ".join(account(plan["target"]))),
        f"{node_summary(plan)} **{summary(plan)}**".lstrip(),
    ]
    blocks = ["\n".join(_signed(row.plain) for row in block) for block in change_blocks(plan, 96)]
    if body := "\n\n".join(blocks):
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
        parts.append(f"{fence}diff\n{body}\n{fence}")
    if remarks := [f"- **{_text(label)}:** {_text(text)}" for label, text, _ in footnotes(plan)]:
        parts.append("\n".join(remarks))
    return "\n\n".join(parts)


def _signed(row: str) -> str:
    """GitHub colours each line of a diff block by its first character."""
    if found := re.match(r"( {0,2}| {6}(?=. allow ))([-+]) ", row):
        return f"{found[2]} {found[1]}{row[found.end() :]}"
    return f"{'!' if re.match(r' {0,2}(-/[+]|~) ', row) else ' '} {row}"


def _text(text: str) -> str:
    """Keep text from becoming markup, a link, or a mention of someone."""

    def quoted(word: re.Match[str]) -> str:
        if "`" in word[0] or not re.search(r"@|#[0-9]|://|www\.|:\w+:", word[0]):
            return re.sub(r"[\\`*_\[\]<>|~&#$]", r"\\\g<0>", word[0]).replace("@", "@<!---->")
        return f"`{word[0]}`"

    return re.sub(r"\S*[^\s,.]", quoted, printable(text))
