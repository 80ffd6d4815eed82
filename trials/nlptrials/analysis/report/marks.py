"""The text of a mistake, with the spans that are wrong or the words that decided it."""

import dataclasses
from collections.abc import Iterable, Sequence

from nlptrials.inference.explain import FIELDS
from nlptrials.tasks.base import Prediction

BEFORE_A_MARK, SHOWN_CHARACTERS = 150, 400
DARKEST, FAINTEST = 50, 5  # In percent of the colour.


@dataclasses.dataclass(frozen=True, order=True)
class Mark:
    start: int
    end: int
    style: str = "wrong"  # A class of the style sheet.
    share: int = DARKEST // 2


@dataclasses.dataclass(frozen=True)
class Piece:
    text: str
    style: str = ""
    share: int = 0


def pieces_of(text: str, marks: Iterable[Mark] = ()) -> list[Piece]:
    """Of a long text, the part around the first of its darkest marks."""
    marks = sorted(marks)
    first = 0
    if marks and len(text) > SHOWN_CHARACTERS:
        first = max(max(marks, key=lambda mark: mark.share).start - BEFORE_A_MARK, 0)
    last = min(first + SHOWN_CHARACTERS, len(text))
    pieces = [Piece("…")] if first else []
    done = first
    for mark in marks:
        start, end = max(mark.start, done), min(mark.end, last)  # Spans may overlap.
        if start < end:
            pieces += [Piece(text[done:start]), Piece(text[start:end], mark.style, mark.share)]
            done = end
    return [*pieces, Piece(text[done:last] + ("…" if last < len(text) else ""))]


def shaded(texts: Sequence[str], explanation: Prediction) -> list[list[Piece]]:
    sides = [explanation[field] for field in FIELDS[: len(texts)]]
    heaviest = max((abs(word["weight"]) for words in sides for word in words), default=0) or 1
    found = []
    for text, words in zip(texts, sides, strict=True):
        marks = []
        for word in words:
            share = round(DARKEST * abs(word["weight"]) / heaviest)
            if share >= FAINTEST:
                style = "for" if word["weight"] > 0 else "against"
                marks.append(Mark(word["start"], word["end"], style, share))
        found.append(pieces_of(text, marks))
    return found
