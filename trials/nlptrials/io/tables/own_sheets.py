"""Reads back the sheets that `audit`, `label` and `predict` write. Added columns mark them."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from nlptrials.config.data import Layout
from nlptrials.io.tables.cells import fold, fold_name
from nlptrials.io.tables.guards import unguarded
from nlptrials.io.tables.table import Table

AUDIT_COLUMNS = ("suggested", "score", "audit", "row")
SUSPECT, TEST_SUSPECT, TOO_RARE, TO_LABEL = "suspect", "suspect (test)", "too rare", "to label"
LABEL_COLUMNS = ("labelled_by", "drawn")
PERSON, MODEL = "person", "model: "  # In the first. A model's name follows.
AT_RANDOM, UNCERTAIN = "at random", "uncertain"  # In the second.
# Of a model's random sample, and labelled by a person because it was picked. Not of their own.
PICKED = "at random, then picked"
_NUMBERED = re.compile(r"_\d+$")  # An added name that the user's file had taken.


def without_guards(table: Table, layout: Layout) -> Table:
    """In any other file, a leading `'` is a part of the user's text."""
    is_predicted = table.dialect is not None and "prediction" in _plain_names(table)
    is_ours = is_predicted or row_column(table) is not None or labeller_columns(table)
    if layout.verbatim or not is_ours:
        return table

    def as_given(cells: list[Any]) -> list[Any]:
        return [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]

    return dataclasses.replace(table.mapped(as_given), names=as_given(table.names))


def row_column(table: Table) -> int | None:
    """In a sheet of `audit`, the column that says where each row was in the audited file."""
    if not any(table.names):
        return len(table.names) - 1 if _ends_as_audit(table) else None
    names = _plain_names(table)
    if not {"suggested", "audit", "row"} <= set(names):
        return None
    mark = names.index("audit")
    if "row" in names[mark:]:  # One before it may be the user's own.
        return names.index("row", mark)
    return names.index("row")


def audit_columns(table: Table) -> list[int]:
    """Those that an earlier `audit` added."""
    last = row_column(table)
    if last is None:
        return []
    names, places = _plain_names(table), range(last - len(AUDIT_COLUMNS) + 1, last + 1)
    usual = zip(places, AUDIT_COLUMNS, strict=True)
    return [at for at, name in usual if at >= 0 and names[at] in (name, "")]


def labeller_columns(table: Table) -> tuple[int, int] | None:
    """In a sheet of `label`, the columns that say who labelled a row, and why it was asked."""
    last = {fold_name(name): at for at, name in enumerate(_plain_names(table))}
    by, drawn = (last.get(fold_name(name)) for name in LABEL_COLUMNS)
    return None if by is None or drawn is None else (by, drawn)


def added_columns(names: Sequence[str]) -> list[str]:
    """Of these names, those that `audit` or `label` has added."""
    ours = [own for own in (AUDIT_COLUMNS, LABEL_COLUMNS) if set(own) <= set(map(_plain, names))]
    return [name for name in names if any(_plain(name) in own for own in ours)]


def _plain(name: str) -> str:
    return _NUMBERED.sub("", fold(name))


def _plain_names(table: Table) -> list[str]:
    return list(map(_plain, table.names))


def _ends_as_audit(table: Table) -> bool:
    """A file with no header gives a sheet with none."""
    if len(table.names) <= len(AUDIT_COLUMNS):
        return False
    for *_, suggested, score, mark, row in table.sample:
        is_marked = mark in (SUSPECT, TEST_SUSPECT, TOO_RARE, TO_LABEL)
        is_plain = not (suggested or score or mark) and (row.isdecimal() or not row)
        if not (is_marked or is_plain):
            return False
    return any(row[-1] for row in table.sample)
