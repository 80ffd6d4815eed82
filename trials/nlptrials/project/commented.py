"""Writes an experiment for a person to edit: its commands first, and comments on its keys."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from nlptrials.config.document import Document, dump_document


def commented(document: Document, comments: Mapping[str, str], file: str) -> str:
    """`comments` are by dotted key. `file` is where it will be saved, for the opening lines."""
    file = shlex.quote(file if file.isprintable() else "FILE.yaml")
    lines = [
        f"# nlptrials check {file}",
        f"# nlptrials run {file}",
        f"# nlptrials bundle {file} --out context  (for a Determined cluster)",
    ]
    for key, value in document.items():
        if isinstance(value, Mapping) and value:
            lines += [""] * (key in ("data", "hyperparameters", "searcher")) + [f"{key}:"]
            for inner, setting in value.items():
                lines += [
                    f"  {line}" for line in _entry(inner, setting, comments.get(f"{key}.{inner}"))
                ]
        elif key in comments:
            lines += ["", f"# {comments[key]}", *_entry(key, value, None)]
        else:
            lines += _entry(key, value, None)
    return "\n".join(lines) + "\n"


def _entry(key: str, value: Any, comment: str | None) -> Sequence[str]:
    lines = dump_document({key: value}).rstrip("\n").split("\n")
    if not comment:
        return lines
    return [f"{lines[0]}  # {comment}"] if len(lines) == 1 else [f"# {comment}", *lines]
