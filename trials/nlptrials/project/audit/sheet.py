"""Writes the train file again, with its suspects first, to be corrected and trained on."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nlptrials.config.data import DataConfig, Layout
from nlptrials.data.examples import TEXT_NAMES
from nlptrials.data.user_files.columns import Texts, find, find_texts, flattened
from nlptrials.data.user_files.labelling import spelled
from nlptrials.data.user_files.loading import open_train
from nlptrials.inference.results import cell_format, sheet_writer
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Output
from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.dialect import Dialect
from nlptrials.io.tables.guards import guarded, looks_guarded
from nlptrials.io.tables.own_copy import TableCopy
from nlptrials.io.tables.own_sheets import (
    AUDIT_COLUMNS,
    SUSPECT,
    TEST_SUSPECT,
    TO_LABEL,
    TOO_RARE,
    audit_columns,
    row_column,
)
from nlptrials.io.tables.table import Remarks, Row, Table
from nlptrials.project.audit.rows import AuditRows
from nlptrials.project.audit.train_file import check_unchanged
from nlptrials.tasks import task_for


def write_sheet(
    output: Output, found: dict[str, Any], rows: AuditRows, data: DataConfig, cache: Cache
) -> dict[str, Any]:
    """Returns the `data` keys that have to change for the experiment to train on the sheet."""
    schema, task = rows.corpus.schema, task_for(rows.corpus.schema)
    columns = dict(schema.columns) or {"text": list(TEXT_NAMES[: 1 + bool(schema.pairs)])}
    with _source(rows, data, cache) as table:
        cells = dict(table.numbered_rows())
        if rows.digest:
            check_unchanged(table, cells.items(), rows.digest)
        if table.dialect and found.get("to_label"):  # The file's encoding may not spell those.
            table.dialect = dataclasses.replace(table.dialect, encoding=Dialect.encoding)
        shown, is_workbook = cell_format(output, table, task), _is_workbook(output)
        texts = find_texts(table, columns["text"])
        labels = [find(table, key, "label") for key in flattened(columns.get("label", "label"))]
        with sheet_writer(output, table, task) as write:
            for line in _lines(table, cells, found, texts, labels, shown):
                write(list(map(_for_a_workbook, line)) if is_workbook else line)
        has_header = any(table.names)
    if data.task:
        gone = data.model_dump(include={"task", "holdout", "path_to_mrpc"}, exclude_none=True)
        return {**dict.fromkeys(gone), "train": str(output.path), **columns, "label": "label"}
    # A guess could take an added column for the label, and the sheet has a layout of its own.
    guessed = {k: columns[k] for k in ("text", "label") if not list(flattened(getattr(data, k)))}
    stale = _stale_layout(data, table, output)
    return {
        "train": str(output.path),
        **guessed,
        **stale,
        **({} if has_header else {"header": False}),
    }


def _lines(
    table: Table,
    cells: dict[int, list[Any]],
    found: dict[str, Any],
    texts: Texts,
    labels: list[int],
    shown: Callable[[Any], Any],
) -> Iterator[list[Any]]:
    """`cells` are each row's, by its number. `texts` and `labels` are columns."""
    order = _training_order(table, cells)
    copy = TableCopy(list(table.names), [list(own) for own in cells.values()], None)
    rest = dict(zip(cells, copy.rows, strict=True))
    picked = found.get("to_label", [])
    new = iter(_add_rows(copy, [row for row in picked if "row" not in row], texts, labels))
    copy.drop_columns(audit_columns(table))
    copy.add_columns(AUDIT_COLUMNS)
    if any(table.names):
        yield copy.names

    def line(row: list[Any], *findings: Any) -> list[Any]:
        return [*row[: -len(AUDIT_COLUMNS)], *findings]

    marked = [(each, TEST_SUSPECT if "split" in each else SUSPECT) for each in found["suspects"]]
    marked += [(each, TOO_RARE) for each in found["too_rare"]]
    for finding, mark in marked:
        suggested = shown(finding["suggested"] if finding["suggested"] != [] else "[]")
        number = finding["row"]
        yield line(rest.pop(number), suggested, shown(finding["score"]), mark, order[number])
    for pick in picked:  # Training leaves a row out until it has a label.
        row = rest.pop(pick["row"]) if "row" in pick else next(new)
        yield line(row, shown(pick["suggested"]), None, TO_LABEL, order.get(pick.get("row")))
    for number, row in rest.items():
        yield line(row, None, None, None, order[number])


def _add_rows(
    copy: TableCopy, picked: list[dict[str, Any]], texts: Texts, labels: list[int]
) -> list[list[Any]]:
    """Those of data.unlabeled. Its columns, such as its ids, are added where they are new."""
    if any(copy.names):
        for name in dict.fromkeys(name for pick in picked for name in pick.get("columns", ())):
            if fold(name) not in map(fold, copy.names):
                copy.add_columns([name])
    rows = []
    for pick in picked:
        own = {fold(name): cell for name, cell in pick.get("columns", {}).items()}
        cells = {at: own.get(fold(name)) for at, name in enumerate(copy.names) if at not in labels}
        for name, parts in zip(TEXT_NAMES, texts, strict=False):
            cells[parts[0]] = pick[name]
        rows.append(copy.add_row(cells))
    return rows


def _training_order(table: Table, cells: dict[int, list[Any]]) -> dict[int, int]:
    """Each row's number, which in a sheet of an earlier audit is the one that it has there."""
    at = row_column(table)
    if at is None:
        return {number: number for number in cells}
    written = {number: spelled(as_text(own[at])) for number, own in cells.items()}
    order = {number: int(cell) for number, cell in written.items() if cell.isdecimal()}
    later = itertools.count(max(order.values(), default=-1) + 1)
    return order | {number: next(later) for number in cells if number not in order}


def _is_workbook(output: Output) -> bool:
    return output.path.suffix.lower() == ".xlsx"


def _for_a_workbook(cell: Any) -> Any:
    """It needs no guards. But reading drops them, as a sheet in CSV may be saved as a workbook."""
    return guarded(cell) if isinstance(cell, str) and looks_guarded(cell) else cell


def _stale_layout(data: DataConfig, table: Table, output: Output) -> dict[str, None]:
    keys = set(Layout.model_fields) - {"bad_rows", "header"}
    if table.dialect and table.dialect.encoding != Dialect.encoding and not _is_workbook(output):
        keys.remove("encoding")  # The sheet keeps it, and it may be one that cannot be guessed.
    return dict.fromkeys(data.model_dump(include=keys, exclude_none=True))


def _source(
    rows: AuditRows, data: DataConfig, cache: Cache
) -> contextlib.AbstractContextManager[Table]:
    """The train file, or a table of a benchmark's training rows."""
    if not data.task:
        return open_train(data, cache)
    train = rows.corpus.train
    labels = task_for(rows.corpus.schema).gold(train.gold)

    def read(remarks: Remarks) -> Iterator[Row]:
        # Rows that data.max_train_rows left out keep their numbers.
        remarks.skipped += np.setdiff1d(np.arange(rows.numbers[-1]), rows.numbers).tolist()
        for number, texts, label in zip(rows.numbers.tolist(), train.tuples(), labels, strict=True):
            yield number, [*texts, label]

    return contextlib.nullcontext(
        Table(data.task, [*TEXT_NAMES[: len(train.texts)], "label"], read)
    )
