"""Labelled spans of a text, in the forms that Doccano, Label Studio and Prodigy write."""

from typing import Any, NamedTuple

from nlptrials.io.tables.literals import parsed


class Span(NamedTuple):
    start: int  # In characters.
    end: int
    label: str

    def shown(self, text: str) -> str:
        return f"{text[self.start : self.end]} ({self.label})"


def spans_in(cell: Any) -> list[Span] | None:
    """None if the cell is not a list of spans."""
    items = parsed(cell)
    if not isinstance(items, list):
        return None
    spans = [span for item in items if (span := _span(item))]
    return spans if len(spans) == len(items) else None


def _span(item: Any) -> Span | None:
    match item:
        case (
            [int(start), int(end), str(label)]
            | {"start_offset": int(start), "end_offset": int(end), "label": str(label)}
            | {"start": int(start), "end": int(end), "label": str(label)}
            | {"start": int(start), "end": int(end), "labels": [str(label), *_]}
        ):
            return Span(start, end, label)
    return None
