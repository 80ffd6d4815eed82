"""Gives each example the number of its row in the file, and that row's other columns."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import json_line, unused_names
from nlptrials.io.tables.table import Table


def other_columns(table: Table, used: Collection[int]) -> dict[str, int]:
    """The place of each column that is not used, by a name that no other of them has."""
    places = [at for at in range(len(table.names)) if at not in used]
    names = unused_names(table.names[at] or str(at) for at in places)
    return dict(zip(names, places, strict=True))


def with_origins(
    examples: Examples, table: Table, is_example: NDArray[np.bool_], used: Collection[int]
) -> Examples:
    """`is_example` has an entry for each row of the table, which has been read once."""
    others = other_columns(table, used)
    if not others and not table.remarks.skipped:
        return dataclasses.replace(examples, numbers=np.flatnonzero(is_example))
    numbers, columns = [], []
    for (number, cells), kept in zip(table.numbered_rows(), is_example, strict=False):
        if kept:
            numbers.append(number)
            columns.append(json_line({name: cells[at] for name, at in others.items()}))
    if len(numbers) != len(examples):
        raise UserError(f"{table.source} changed while it was read. Repeat the command.")
    return dataclasses.replace(
        examples,
        numbers=np.array(numbers, np.int64),
        columns=pa.array(columns, pa.large_string()) if others else None,
    )
