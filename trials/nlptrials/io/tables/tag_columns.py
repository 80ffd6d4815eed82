"""Finds the column of entity tags among rows that each hold one word."""

import re

_ENTITY_TAG = re.compile(r"O|[BIESLUM]-(\S+)|(\S+)-[BIESLU]")


def entity_column(rows: list[list[str]]) -> int | None:
    """The last column of tags such as B-PER, as in CoNLL-2003, unless it holds nested entities."""
    found = [at for at in range(len(rows[0])) if _holds_tags(rows, at)]
    while len(found) > 1 and _is_nested(rows, found[-1], found[-2]):
        found.pop()
    return found[-1] if found else None


def entity_types(rows: list[list[str]], at: int) -> set[str]:
    tags = (_ENTITY_TAG.fullmatch(row[at].strip()) for row in rows)
    return {tag[1] or tag[2] for tag in tags if tag and tag[0] != "O"}


def _holds_tags(rows: list[list[str]], at: int) -> bool:
    return sum(bool(_ENTITY_TAG.fullmatch(row[at].strip())) for row in rows) > 0.8 * len(rows)


def _is_nested(rows: list[list[str]], inner: int, outer: int) -> bool:
    """As in GermEval: it has the outer column's types, or tags a few of that column's words."""
    if entity_types(rows, inner) & entity_types(rows, outer):
        return True
    in_inner, in_outer = (
        {number for number, row in enumerate(rows) if row[at].strip() != "O"}
        for at in (inner, outer)
    )
    # Entities lie inside phrases too.
    are_chunks = "NP" in entity_types(rows, outer) or len(in_outer) > 0.7 * len(rows)
    return in_inner <= in_outer and len(in_inner) * 2 < len(in_outer) and not are_chunks
