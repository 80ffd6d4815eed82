"""Reads rows that are a text and spans of its characters, as labelling tools write them."""

from typing import Any

from nlptrials.config.data import Reading
from nlptrials.data.user_files.rows import canonical
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import as_text, excerpt, tidy
from nlptrials.io.tables.literals import parsed
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.tools.spans import Span, spans_in
from nlptrials.tasks.token_classification.tagged_words import Cells
from nlptrials.tasks.token_classification.tags import Tagged
from nlptrials.tasks.token_classification.words import find_words


class _BadSpan(Exception):
    pass


def read_spans(table: Table, cells: Cells, keys: Reading) -> dict[int, Tagged]:
    """The rows that can be used."""
    rows = {}
    for row, (line, cell, label) in cells.items():
        text = as_text(cell)
        try:
            spans = _located(text, label)
        except _BadSpan as error:
            if keys.bad_rows != "skip":
                raise UserError(
                    f"{table.place(line)}: {error}. Correct it, or set data.bad_rows to skip."
                ) from None
            table.remarks.add("has a span that does not fit its text, and is left out.", line)
            continue
        kept = _without_overlaps(spans)
        if len(kept) < len(spans):
            table.remarks.add("has spans that overlap. Only the longest of them is kept.", line)
        rows[row] = _normalised(text, kept)
        if _cuts_a_word(rows[row]):
            table.remarks.add(
                "has a span that starts or ends inside a word. The model learns the whole word, "
                "so it cannot get that span right.",
                line,
            )
    return rows


def _located(text: str, cell: Any) -> set[Span]:
    """Each span in characters, without spaces at its ends."""
    if (spans := spans_in(cell)) is None:
        raise _BadSpan(f"{excerpt(as_text(cell))} is not a list of [start, end, label]")
    quotes = [item.get("text") if isinstance(item, dict) else None for item in parsed(cell)]
    # Label Studio may count as JavaScript does. It also quotes each span, which settles it.
    for counted in (spans, [_from_utf16(text, span) for span in spans]):
        faults = [_fault(text, span, quote) for span, quote in zip(counted, quotes, strict=True)]
        if not any(faults) and (counted is spans or any(quotes)):
            return {_stripped(text, span) for span in counted}
    raise _BadSpan(next(filter(None, map(_fault, [text] * len(spans), spans, quotes))))


def _from_utf16(text: str, span: Span) -> Span:
    """In UTF-16 an emoji is two units."""
    if text.isascii():
        return span
    units = text.encode("utf-16-le")
    start, end = (len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in span[:2])
    return Span(start, end, span.label)


def _fault(text: str, span: Span, quote: Any) -> str | None:
    start, end, label = span
    held = text[start:end]
    if not (0 <= start < end <= len(text) and held.strip()):
        return f"the span from {start} to {end} holds no word of a text of {len(text)} characters"
    if isinstance(quote, str) and _squeezed(quote) != _squeezed(held):
        return f"the span from {start} to {end} holds {excerpt(held)}, not {excerpt(quote)}"
    return None if tidy(label) else f"the span {excerpt(held)} has no label"


def _squeezed(text: str) -> str:
    return "".join(canonical(text).replace("\\n", "").split())  # Label Studio escapes line ends.


def _stripped(text: str, span: Span) -> Span:
    held = text[span.start : span.end]
    start = span.end - len(held.lstrip())
    return Span(start, start + len(held.strip()), tidy(span.label))


def _without_overlaps(spans: set[Span]) -> list[Span]:
    kept: list[Span] = []
    taken = bytearray(max((span.end for span in spans), default=0))
    for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
        if not any(taken[span.start : span.end]):
            kept.append(span)
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept)


def _normalised(text: str, spans: list[Span]) -> Tagged:
    """Composing accents and line ends shortens a text, so its spans move with it."""
    if (composed := canonical(text)) != text:
        spans = [
            Span(len(canonical(text[:start])), len(canonical(text[:end])), label)
            for start, end, label in spans
        ]
    return Tagged(composed, tuple(spans))


def _cuts_a_word(gold: Tagged) -> bool:
    words = find_words(gold.text)
    ends = (at for span in gold.spans for at in (span.start, span.end))
    return any(((words[:, 0] < at) & (at < words[:, 1])).any() for at in ends)
