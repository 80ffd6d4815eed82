"""Reads rows that are a text and spans of its characters, as labelling tools write them."""

from nlptrials.config.data import Reading
from nlptrials.data.user_files.rows import canonical
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import as_text, excerpt
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.tools.spans import Span, quoted_spans_in
from nlptrials.tasks.token_classification import counting
from nlptrials.tasks.token_classification.counting import COUNTINGS, Placed, Placings
from nlptrials.tasks.token_classification.spellings import usual_types
from nlptrials.tasks.token_classification.tagged_words import Cells
from nlptrials.tasks.token_classification.tags import Tagged


def read_spans(table: Table, cells: Cells, keys: Reading) -> dict[int, Tagged]:
    """The rows that can be used."""
    placed = _placed_rows(table, cells, keys)
    uses = [(cells[row][0], span.label) for row, own in placed.items() for span in own.spans]
    usual = usual_types(table, uses, keys)
    rows = {}
    for row, own in placed.items():
        line = cells[row][0]
        spans = {Span(start, end, usual[label]) for start, end, label in own.spans}
        kept = _without_overlaps(spans)
        if len(kept) < len(spans):
            table.remarks.add(
                "has spans that overlap. Only the longest is kept, or of equals the first by name.",
                line,
            )
        if own.cuts_a_word:
            table.remarks.add(
                "has a span that starts or ends inside a word. The model learns the whole word, "
                "so it cannot get that span right.",
                line,
            )
        rows[row] = _normalised(own.text, kept)
    return rows


def _placed_rows(table: Table, cells: Cells, keys: Reading) -> dict[int, Placed]:
    """The rows whose spans fit their texts."""
    options: dict[int, tuple[Placings, bool]] = {}
    for row, (_, text, label) in cells.items():
        quoted = quoted_spans_in(label)
        if quoted is None:
            fault = f"{excerpt(as_text(label))} is not a list of [start, end, label]"
            options[row] = [Placed("", [], fault)] * len(COUNTINGS), False
        else:
            is_quoted = any(quote for _, quote in quoted)
            options[row] = counting.placings(as_text(text), quoted), is_quoted
    votes = counting.count_votes([placings for placings, _ in options.values()])

    rows, used = {}, set()
    for row, (placings, is_quoted) in options.items():
        line, chosen = cells[row][0], counting.choose(placings, votes, is_quoted)
        placed = placings[chosen]
        if placed.fault:
            if keys.bad_rows != "skip":
                raise UserError(
                    f"{table.place(line)}: {placed.fault}. Correct it, or set data.bad_rows to "
                    "skip."
                )
            table.remarks.add("has a span that does not fit its text, and is left out.", line)
            continue
        if _is_in_doubt(placings, votes, chosen):
            table.remarks.add(
                "has spans that also fit if an emoji, an accent or a line end is counted in "
                'another way. To settle it, write a span as {"start", "end", "label", "text"}.',
                line,
            )
        if placed is not placings[0]:
            used.add(chosen)
        rows[row] = placed
    table.notes += [f"{table.source}: spans count {COUNTINGS[at]}" for at in sorted(used)]
    return rows


def _is_in_doubt(placings: Placings, votes: list[int], chosen: int) -> bool:
    """Where each character is a word, as in Chinese, a span meets words wherever it is."""
    placed = placings[chosen]
    for other, count in zip(placings, votes, strict=True):
        if other is placed or not other.meets_words or count < votes[chosen]:
            continue
        if _normalised(other.text, other.spans) != _normalised(placed.text, placed.spans):
            return True
    return False


def _without_overlaps(spans: set[Span]) -> list[Span]:
    kept: list[Span] = []
    taken = bytearray(max((span.end for span in spans), default=0))
    for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
        if taken.find(1, span.start, span.end) < 0:
            kept.append(span)
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept)


def _normalised(text: str, spans: list[Span]) -> Tagged:
    """Composing accents and line ends shortens a text, so its spans move with it."""
    composed = canonical(text)
    if composed == text:
        return Tagged(text, tuple(spans))
    moved = {}
    done = done_composed = 0
    for at in sorted({at for span in spans for at in (span.start, span.end)}):
        piece = canonical(text[done:at])
        moved[at] = done_composed + len(piece)
        if composed.startswith(piece, done_composed):  # Not so between a letter and its accent.
            done, done_composed = at, moved[at]
    return Tagged(composed, tuple(Span(moved[s], moved[e], label) for s, e, label in spans))
