"""Lines that start or end with their label: `GOOD It works`, or `It works#good`."""

import dataclasses
from typing import Any

from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.table import Table

MARKS = "#@^=:"


def split_labels(lines: Table, first: bool, mark: str | None) -> Table:
    """Only the first or the last mark of a line counts. With no `mark`, any space is one."""

    def split(cells: list[Any]) -> list[Any]:
        return list(_text_and_label(cells[0], first, mark))

    return dataclasses.replace(lines.mapped(split, label_columns=[1]), names=["text", "label"])


def advice(sample: list[str]) -> str:
    """The setting that reads these lines, if they seem to hold labels. Otherwise empty."""
    lines = [line for line in sample if line.strip()]
    for mark in (*MARKS, None):
        if found := [said for first in (True, False) if (said := _advice_for(lines, first, mark))]:
            return ". ".join(found)
    return ""


def _advice_for(lines: list[str], first: bool, mark: str | None) -> str:
    labels = {_text_and_label(line, first, mark)[1] or "" for line in lines}
    are_words = all(len(label.split()) == 1 and label[-1] not in ".!?" for label in labels)
    if not (are_words and 1 < len(labels) <= len(lines) / 2):
        return ""
    settings = [f"data.format=label_{'first' if first else 'last'}"]
    if mark and all(line.count(mark) == 1 for line in lines):
        settings = []
    settings += [f"data.separator='{mark}'"] if mark else []
    return f"If the labels are {listing(sorted(labels), 4)}, set {' '.join(settings)}"


def _text_and_label(line: str, first: bool, mark: str | None) -> tuple[str, str | None]:
    parts = line.split(mark, 1)[::-1] if first else line.rsplit(mark, 1)
    return (parts[0].strip(), parts[1].strip()) if len(parts) == 2 else (line, None)
