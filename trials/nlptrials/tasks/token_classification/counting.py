"""The ways in which tools count a text's characters, and which of them a file's spans use."""

import bisect
import collections
import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from nlptrials.data.user_files.rows import canonical
from nlptrials.data.words import find_words
from nlptrials.io.normal_forms import normalized
from nlptrials.io.tables.cells import excerpt, tidy
from nlptrials.io.tables.tools.spans import Quoted, Span


class Counting(NamedTuple):
    composed: bool  # A letter and its accent are one, though the file has saved them apart.
    short_line_ends: bool  # CRLF is one, as in a browser's text box.
    utf16: bool  # An emoji is two, as in JavaScript.

    def __str__(self) -> str:
        parts = ("a letter and its accent as one", "CRLF as one", "an emoji as two")
        return ", ".join(itertools.compress(parts, self))


# Python's is first, and wins where nothing speaks for another.
COUNTINGS = sorted(map(Counting._make, itertools.product((False, True), repeat=3)), key=sum)


@dataclasses.dataclass(frozen=True)
class Placed:
    """A row's spans under one way of counting."""

    text: str  # As it was counted.
    spans: list[Span]  # In its characters.
    fault: str | None = None  # Why the spans cannot be these.
    meets_words: bool = False  # Whether each span starts with a word and ends with one.
    cuts_a_word: bool = False


Placings = list[Placed]  # One for each of COUNTINGS. Those that agree are one object.


def placings(text: str, quoted: list[Quoted]) -> Placings:
    known: dict[tuple[str, tuple[Span, ...]], Placed] = {}
    spans, quotes = [span for span, _ in quoted], [quote for _, quote in quoted]
    if text.isascii() and "\r" not in text:
        return [_placed(text, spans, quotes)] * len(COUNTINGS)
    found = []
    for counting in COUNTINGS:
        counted = normalized("NFC", text) if counting.composed else text
        if counting.short_line_ends:
            counted = counted.replace("\r\n", "\n")
        moved = _from_utf16(counted, spans) if counting.utf16 else spans
        key = counted, tuple(moved)
        if key not in known:
            known[key] = _placed(counted, moved, quotes)
        found.append(known[key])
    return found


def count_votes(rows: list[Placings]) -> list[int]:
    """For each of COUNTINGS, the rows whose spans it puts on whole words."""
    votes = collections.Counter(
        at for row in rows for at, placed in enumerate(row) if placed.meets_words
    )
    return [votes[at] for at in range(len(COUNTINGS))]


def choose(row: Placings, votes: list[int], is_quoted: bool) -> int:
    """The file's way of counting, unless this row shows another.

    One file may hold spans that a program imported, and spans that were marked in a browser.
    """
    order = sorted(range(len(COUNTINGS)), key=lambda at: -votes[at])
    for at in order:
        if row[at].meets_words:
            return at
    if is_quoted:
        return next((at for at in order if not row[at].fault), order[0])
    return order[0]


def _from_utf16(text: str, spans: list[Span]) -> list[Span]:
    is_double = np.frombuffer(text.encode("utf-32-le"), np.uint32) > 0xFFFF
    doubles = np.flatnonzero(is_double)
    second_units = (doubles + np.arange(len(doubles)) + 1).tolist()

    def characters(units: int) -> int:
        return units - bisect.bisect(second_units, units)

    return [Span(characters(start), characters(end), label) for start, end, label in spans]


def _placed(text: str, spans: list[Span], quotes: list[str | None]) -> Placed:
    for span, quote in zip(spans, quotes, strict=True):
        if fault := _fault(text, span, quote):
            return Placed(text, spans, fault)
    if not spans:
        return Placed(text, spans, meets_words=True)
    words = find_words(text).tolist()
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    spans = [_stripped(text, span) for span in spans]  # A double click selects a space too.
    meets = all(span.start in starts and span.end in ends for span in spans)
    edges = {at for span in spans for at in (span.start, span.end)} - starts - ends
    cuts = bool(edges) and any(not edges.isdisjoint(range(*word)) for word in words)
    return Placed(text, spans, None, meets, cuts)


def _fault(text: str, span: Span, quote: str | None) -> str | None:
    start, end, label = span
    held = text[start:end]
    if not (0 <= start < end <= len(text) and held.strip()):
        return f"the span from {start} to {end} holds no word of a text of {len(text)} characters"
    if quote is not None and _squeezed(quote) != _squeezed(held):
        return f"the span from {start} to {end} holds {excerpt(held)}, not {excerpt(quote)}"
    return None if tidy(label) else f"the span {excerpt(held)} has no label"


def _squeezed(text: str) -> str:
    return "".join(canonical(text).replace("\\n", "").split())  # Label Studio escapes line ends.


def _stripped(text: str, span: Span) -> Span:
    held = text[span.start : span.end]
    start = span.end - len(held.lstrip())
    return Span(start, start + len(held.strip()), span.label)
