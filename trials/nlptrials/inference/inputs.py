"""What `Predictor.predict` takes: texts, pairs, or a table in memory."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from nlptrials.data.user_files.frames import as_arrow
from nlptrials.data.user_files.remembered import texts_in
from nlptrials.data.user_files.rows import chunks
from nlptrials.errors import UserError
from nlptrials.io.tables.table import Table
from nlptrials.tasks import Task


def rows_of(texts: Any, pairs: Iterable[str] | None, task: Task) -> list[tuple[str, ...]]:
    """Each row's text, or its two, as they were given."""
    if isinstance(texts, Mapping) or hasattr(texts, "columns") or hasattr(texts, "column_names"):
        if pairs is not None:
            raise UserError("A table holds its own pairs. Leave out `pairs`, or give two lists.")
        columns = _text_columns(_table(texts), task)
    else:
        columns = _given_columns(texts, pairs)
    return list(zip(*columns, strict=True))


def _given_columns(texts: Any, pairs: Iterable[str] | None) -> list[list[str]]:
    columns = [_listed("texts", texts)] + ([] if pairs is None else [_listed("pairs", pairs)])
    rows = columns[0]
    if pairs is None and rows and all(isinstance(r, tuple | list) and len(r) == 2 for r in rows):
        columns = [list(column) for column in zip(*rows, strict=True)]
    if len(columns[0]) != len(columns[-1]):
        raise UserError(f"{len(columns[0])} texts have {len(columns[1])} pairs. Give one for each.")
    for column in columns:
        for index, text in enumerate(column):
            if not isinstance(text, str):
                raise UserError(f"Text {index} is {text!r}. Give a string, or a pair of strings.")
    return columns


def _listed(name: str, given: Any) -> list[Any]:
    if isinstance(given, str):
        return [given]
    try:
        # DataFrame.to_dict() makes each column a map from the index to the cells.
        rows = iter(given.values() if isinstance(given, Mapping) else given)
    except TypeError:
        raise UserError(f"{name} is {given!r}. Give a string, or a list of them.") from None
    return list(rows)


def _table(frame: Any) -> Table:
    """A map of single values is one row."""
    if isinstance(frame, Mapping):
        names = [str(name) for name in frame]
        one_row = any(isinstance(value, str) for value in frame.values())
        cells = [[c] if one_row else _listed(f"Column {n!r}", c) for n, c in frame.items()]
    else:
        arrow = as_arrow(frame, "texts")
        names, cells = arrow.column_names, [column.to_pylist() for column in arrow.columns]
    if len(lengths := sorted({len(column) for column in cells})) > 1:
        raise UserError(f"The columns have {lengths[0]} and {lengths[-1]} rows. Give each as many.")
    rows = list(enumerate(map(list, zip(*cells, strict=True)), 1))
    return Table("The table", names, lambda _: iter(rows), unit="row")


def _text_columns(table: Table, task: Task) -> list[list[str]]:
    """The columns that the model was trained on, read as those of a file are."""
    key = task.schema.columns.get("text")
    try:
        table, texts = texts_in(table, task.schema)
    except UserError:  # Its advice is for a file.
        wanted = f"the model's text ({key!r})" if key else "the text"
        raise UserError(
            f"Cannot find {wanted} among the columns {table.names}. "
            "Give the column itself, as predict(frame[NAME]), or two for pairs."
        ) from None
    for _, cells in itertools.islice(table.rows(), 1):
        if listed := [table.names[at] for part in texts for at in part if type(cells[at]) is list]:
            raise UserError(
                f"Column {listed[0]!r} has a list where one text belongs. For several rows, give "
                "every column as a list, with a string in each place."
            )
    found: list[list[str]] = [[] for _ in texts]
    for chunk in chunks(table, texts):
        for column, own in zip(found, chunk.texts, strict=True):
            column += own
    return found
