"""Results on stdout, as a table or as JSON."""

import json
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlptrials.runs.scores_text import interval_text

PREVIEW_CHARACTERS = 70


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False))


def run_command(config: Path, overrides: Sequence[str] | None, keys: Mapping[str, Any]) -> str:
    """The command that runs an experiment with these changes to its `data` section."""
    changes = [f"data.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    return shlex.join(["nlptrials", "run", str(config), *(overrides or ()), *changes])


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned plain text, which neither wraps nor reads users' text as markup."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_slices(slices: Mapping[str, Sequence[Mapping[str, Any]]], metric: str) -> None:
    for column, own in slices.items():
        print()
        print_table(
            [column, "rows", metric, "95% interval"],
            (
                [
                    shortened(each["value"]),
                    f"{each['rows']:,}",
                    each["metrics"].get(metric),
                    interval_text(each["intervals"].get(metric)),
                ]
                for each in own
            ),
        )


def shortened(value: Any) -> Any:
    text = ", ".join(value) if isinstance(value, list) else value
    is_long = isinstance(text, str) and len(text) > PREVIEW_CHARACTERS
    return text[:PREVIEW_CHARACTERS] + "..." if is_long else text


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.3g}"
    text = "" if value is None else str(value)
    # A control character in a user's text could drive the terminal.
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)
