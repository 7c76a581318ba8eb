"""Keeping secret values out of text."""

import json
import re
from collections.abc import Callable, Iterable

HIDDEN = "(hidden)"


def redactor(secrets: Iterable[str], shortest: int = 4) -> Callable[[str], str]:
    """Return a function that hides the secrets, also where JSON or Python has escaped them.

    A long value is hidden anywhere, a short one as a whole word, and one below `shortest` only as
    the whole text: hiding each "1" would wreck "app-1", and give the value away as well.
    """
    forms = {
        form
        for secret in map(str.strip, secrets)
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1])
        if form
    }
    patterns = [
        re.escape(form) if len(form) >= 8 else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
        if len(form) >= shortest
    ]
    pattern = re.compile("|".join(patterns) or r"(?!)")
    return lambda text: HIDDEN if text.strip() in forms else pattern.sub(HIDDEN, text)
