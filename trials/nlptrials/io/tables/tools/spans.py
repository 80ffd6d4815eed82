"""Labelled spans of a text, in the forms that Doccano, Label Studio and Prodigy write."""

import re
from typing import Any, NamedTuple

from nlptrials.io.tables.literals import parsed

_OFFSET = re.compile(r"(-?\d{1,18})(?:\.0)?")  # pandas writes 12 as 12.0, and a form as "12".


class Span(NamedTuple):
    start: int  # In characters.
    end: int
    label: str

    def shown(self, text: str) -> str:
        return f"{text[self.start : self.end]} ({self.label})"


Quoted = tuple[Span, str | None]  # With the text that the tool says it holds.


def spans_in(cell: Any) -> list[Span] | None:
    """None if the cell is not a list of spans."""
    quoted = quoted_spans_in(cell)
    return None if quoted is None else [span for span, _ in quoted]


def quoted_spans_in(cell: Any) -> list[Quoted] | None:
    items = parsed(cell)
    if not isinstance(items, list):
        return None
    found: list[Quoted] = []
    for item in items:
        spans = _spans(item)
        if not spans:
            return None
        quote = item.get("text") if isinstance(item, dict) else None
        found += [(span, quote if isinstance(quote, str) else None) for span in spans]
    return found


def _spans(item: Any) -> list[Span]:
    """One for each label of the item. Empty if it is not a span."""
    match item:
        case (
            [start, end, str(label)]
            | {"start_offset": start, "end_offset": end, "label": str(label)}
            | {"start": start, "end": end, "label": str(label)}
        ):
            labels = [label]
        case {"start": start, "end": end, "labels": list(listed)}:
            labels = [label for label in listed if isinstance(label, str)]
        case _:
            return []
    first, last = _OFFSET.fullmatch(str(start)), _OFFSET.fullmatch(str(end))
    if not (first and last):
        return []
    return [Span(int(first[1]), int(last[1]), label) for label in labels]
