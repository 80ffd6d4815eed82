"""Labels that are written as flags: a 0 or 1 for each label."""

import itertools
import re

import numpy as np

from nlptrials.data.user_files.labelling import LabelCells, flag, is_missing
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt, fold, listing

# For each of the cells' values, the labels that apply. None where the row has not been labelled.
Marked = list[list[str] | None]

STRAY_SHARE = 0.2  # A column with fewer other values than this holds flags, and some slips.
_LIST = re.compile(r"\[\s*[01](\.0*)?([,\s]+[01](\.0*)?)+\s*\]")


def marked_columns(cells: LabelCells) -> Marked:
    """For several label columns: the names of those that hold a 1."""
    for at in range(len(cells.columns)):
        _check_flags(cells, at)
    marked: Marked = []
    for row in cells.values:
        if any(map(fold, row)):
            marked.append(list(itertools.compress(cells.columns, map(flag, row))))
        else:
            marked.append(None)
    return marked


def _check_flags(cells: LabelCells, at: int) -> None:
    column = [row[at] for row in cells.values]
    filled = np.array([bool(fold(cell)) for cell in column])
    stray = filled & np.array([flag(cell) is None for cell in column])
    if not stray.any():
        return
    value, name = int(stray.argmax()), listing([cells.columns[at]])
    found = f"{cells.place(value)}: column {name} holds {excerpt(column[value])}"
    if stray[cells.codes].sum() < STRAY_SHARE * filled[cells.codes].sum():
        raise UserError(
            f"{found}, and each of several label columns takes 0 or 1. Correct the cell. If the "
            "column is a target of its own, train a model for each column, as a model has one "
            "target."
        )
    raise UserError(
        f"{found}, so it is a target of its own, and a model has one target. Train a model for "
        f"each of {listing(cells.columns)}: give --label, or data.label, one column. Several "
        "columns are one target only if each holds 0 or 1."
    )


def marked_by_flags(cells: LabelCells) -> tuple[list[str], Marked] | None:
    """Every label, and those of each value, if the cells are columns or lists of flags.

    The labels of a list are its positions.
    """
    if len(cells.columns) > 1:
        return cells.columns, marked_columns(cells)
    lists = {}
    for (cell,) in cells.values:
        if _LIST.fullmatch(cell.strip()):
            lists[cell] = [number[0] == "1" for number in re.findall(r"[\d.]+", cell)]
        elif not is_missing(cell):
            return None
    widths = set(map(len, lists.values()))
    if len(widths) != 1:
        return None
    labels = [str(at) for at in range(widths.pop())]
    marked = {cell: list(itertools.compress(labels, own)) for cell, own in lists.items()}
    return labels, [marked.get(cell) for (cell,) in cells.values]


def is_one_hot(cells: LabelCells) -> bool:
    """Whether the labels are flags, of which each labelled row has exactly one."""
    found = marked_by_flags(cells)
    return found is not None and all(own is None or len(own) == 1 for own in found[1])
