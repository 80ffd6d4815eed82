"""Writes the train file again, with its suspects first, to be corrected and trained on."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials.config.data import DataConfig, Layout
from nlptrials.data.examples import TEXT_NAMES
from nlptrials.data.user_files.columns import find_texts
from nlptrials.data.user_files.loading import open_train
from nlptrials.errors import UserError
from nlptrials.inference.results import cell_format, sheet_writer
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Output
from nlptrials.io.tables.cells import excerpt, unused_names
from nlptrials.io.tables.dialect import Dialect
from nlptrials.io.tables.table import Remarks, Row, Table
from nlptrials.io.tables.writers import could_run
from nlptrials.project.audit.rows import AuditRows
from nlptrials.tasks import task_for

ADDED = ("suggested", "score", "audit", "row")


def check_labels_survive(path: Path, rows: AuditRows) -> None:
    """Training on the sheet would take the `'` that guards a label for a part of its name."""
    guarded = next(filter(could_run, rows.corpus.schema.labels), None)
    if guarded and path.suffix.lower() != ".xlsx":
        raise UserError(
            f"A spreadsheet could run the label {excerpt(guarded)} as a formula, and a ' before "
            f"it would rename it. Use --out {path.with_suffix('.xlsx')}."
        )


def write_sheet(
    output: Output, found: dict[str, Any], rows: AuditRows, data: DataConfig, cache: Cache
) -> dict[str, Any]:
    """Returns the `data` keys that have to change for the experiment to train on the sheet."""
    schema, task = rows.corpus.schema, task_for(rows.corpus.schema)
    columns = dict(schema.columns) or {"text": list(TEXT_NAMES[: 1 + bool(schema.pairs)])}
    with contextlib.ExitStack() as stack:
        table = stack.enter_context(_source(rows, data, cache))
        if table.dialect and found.get("to_label"):  # The file's encoding may not spell those.
            table.dialect = dataclasses.replace(table.dialect, encoding=Dialect.encoding)
        write = stack.enter_context(sheet_writer(output, table, task))
        shown = cell_format(output, table, task)
        if any(table.names):
            write([*table.names, *unused_names(ADDED, table.names)])
        suspects = {suspect["row"]: suspect for suspect in found["suspects"]}
        cells = {number: own for number, own in table.numbered_rows() if number in suspects}
        for number, suspect in suspects.items():
            note = "suspect (test)" if "split" in suspect else "suspect"
            suggested = shown(suspect["suggested"] if suspect["suggested"] != [] else "[]")
            write([*cells[number], suggested, shown(suspect["score"]), note, number])
        for row in found.get("to_label", ()):  # Training leaves a row out until it has a label.
            empty: list[Any] = [None] * len(table.names)
            for name, parts in zip(TEXT_NAMES, find_texts(table, columns["text"]), strict=False):
                empty[parts[0]] = row[name]
            write([*empty, shown(row["suggested"]), None, "to label", None])
        for number, own in table.numbered_rows():
            if number not in suspects:
                write([*own, None, None, None, number])
        has_header = any(table.names)
    if data.task:
        gone = data.model_dump(include={"task", "holdout", "path_to_mrpc"}, exclude_none=True)
        return {**dict.fromkeys(gone), "train": str(output.path), **columns, "label": "label"}
    # A guess could take an added column for the label, and the sheet has a layout of its own.
    guessed = {key: columns[key] for key in ("text", "label") if getattr(data, key) is None}
    stale = _stale_layout(data, table, output)
    return {
        "train": str(output.path),
        **guessed,
        **stale,
        **({} if has_header else {"header": False}),
    }


def _stale_layout(data: DataConfig, table: Table, output: Output) -> dict[str, None]:
    keys = set(Layout.model_fields) - {"bad_rows", "header"}
    is_workbook = output.path.suffix.lower() == ".xlsx"
    if table.dialect and table.dialect.encoding != Dialect.encoding and not is_workbook:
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
