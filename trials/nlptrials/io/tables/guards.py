"""The `'` that keeps a spreadsheet from running a cell of a CSV as a formula."""

import re

from nlptrials.io.tables.cells import NUMBER

_FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@＝＋－＠]")


def guarded(text: str) -> str:
    """A text that only looks guarded gets one too, so that `unguarded` gives every text back."""
    return "'" + text if _could_run(text.lstrip("'")) else text


def looks_guarded(text: str) -> bool:
    return text.startswith("'") and _could_run(text.lstrip("'"))


def unguarded(text: str) -> str:
    return text[1:] if looks_guarded(text) else text


def _could_run(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not NUMBER.fullmatch(text)
