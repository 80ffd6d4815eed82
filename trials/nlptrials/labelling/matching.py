"""Finds the train file's rows in a sheet that was made from an earlier version of it.

Either file may have had a text corrected, and a new export may give an old id to another text.
"""

import collections
import difflib
from collections.abc import Sequence

from nlptrials.io.tables.cells import fold

Row = list[str]

CORRECTED_LIKENESS = 0.9  # A text that differs by more is another, whatever its id.
COMPARED_CHARACTERS = 2000


def same_rows(
    given: Sequence[Row], saved: Sequence[Row], texts: Sequence[int], others: Sequence[int]
) -> list[Row | None]:
    """For each given row, its saved row or None. `others` are the columns that may hold ids."""
    ids = [at for at in others if len({row[at] for row in given}) == len(given)]

    def id_of(row: Row) -> tuple[str, ...]:
        return tuple(row[at] for at in ids)

    def text_of(row: Row) -> tuple[str, ...]:
        return tuple(fold(row[at]) for at in texts)

    found: list[Row | None] = [None] * len(given)
    left = list(reversed(saved))
    for key_of in (lambda row: (id_of(row), text_of(row)), text_of):
        waiting = collections.defaultdict(list)
        for row in left:
            waiting[key_of(row)].append(row)
        for place, row in enumerate(given):
            if found[place] is None and (own := waiting.get(key_of(row))):
                found[place] = own.pop()
        left = [row for rows in waiting.values() for row in rows]
    # With no text in common, the sheet is of another file, however alike the ids and texts are.
    by_id = {id_of(row): row for row in left} if ids and any(found) else {}
    for place, row in enumerate(given):
        other = None if found[place] else by_id.get(id_of(row))
        if other and _is_corrected(text_of(row), text_of(other)):
            found[place] = other
    return found


def _is_corrected(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    first, second = (" ".join(text)[:COMPARED_CHARACTERS] for text in (one, other))
    return bool(difflib.get_close_matches(first, [second], cutoff=CORRECTED_LIKENESS))
