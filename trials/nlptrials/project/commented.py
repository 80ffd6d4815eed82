"""Writes an experiment for a person to edit: its commands first, and comments on its keys."""

import shlex
from collections.abc import Mapping
from typing import Any

from nlptrials.config.document import Document, dump_document

SPACED_SECTIONS = ("data", "hyperparameters", "searcher")
CHOSEN = "# `run` chooses these by itself, for the data and the model. Uncomment one to change it."


def commented(document: Document, chosen: Document, comments: Mapping[str, str], file: str) -> str:
    """`chosen` has sections of settings that are only shown. `comments` are by dotted key.

    `file` is where it will be saved, for the opening lines.
    """
    file = shlex.quote(file if file.isprintable() else "FILE.yaml")
    lines = [
        f"# nlptrials check {file}",
        f"# nlptrials run {file}",
        f"# nlptrials bundle {file} --out context  (for a Determined cluster)",
    ]
    for key, value in document.items():
        if key in SPACED_SECTIONS:
            lines.append("")
        if isinstance(value, Mapping) and (value or key in chosen):
            lines += _section(key, value, chosen.get(key, {}), comments)
        elif key in comments:
            lines += ["", f"# {comments[key]}", *_entry(key, value, None)]
        else:
            lines += _entry(key, value, None)
    return "\n".join(lines) + "\n"


def _section(
    name: str, given: Mapping[str, Any], chosen: Mapping[str, Any], comments: Mapping[str, str]
) -> list[str]:
    lines = []
    for key, value in given.items():
        lines += _entry(key, value, comments.get(f"{name}.{key}"))
    if chosen and name == "hyperparameters":
        lines.append(CHOSEN)
    for key, value in chosen.items():
        # A model's prompt may hold any of YAML's line breaks, and none may end the comment.
        shown = "\n".join(_entry(key, value, comments.get(f"{name}.{key}")))
        lines += [f"# {line}" for line in shown.splitlines()]
    return [f"{name}:", *(f"  {line}" for line in lines)]


def _entry(key: str, value: Any, comment: str | None) -> list[str]:
    lines = dump_document({key: value}).rstrip("\n").split("\n")
    if not comment:
        return lines
    if len(lines) == 1:
        return [f"{lines[0]}  # {comment}"]
    return [f"# {comment}", *lines]
