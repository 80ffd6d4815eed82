"""Reads one file's texts and labels, guessing the columns and the kind that are not given."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Column, Reading
from nlptrials.data.enough import ENOUGH_SCORED, FEWEST_SCORED
from nlptrials.data.examples import Examples, Hashes, Ints, Pool, Schema
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.kinds import candidates, reader_of
from nlptrials.data.user_files.labelling import LabelCells, spelled
from nlptrials.data.user_files.origins import with_origins
from nlptrials.data.user_files.rows import no_rows, read_columns
from nlptrials.data.user_files.splits import units_of
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import fold, is_blank, listing
from nlptrials.io.tables.own_sheets import labeller_columns
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.tools.spans import spans_in


@dataclasses.dataclass(frozen=True)
class LabelledFile:
    source: str
    schema: Schema
    examples: Examples
    extras: dict[str, LabelCells]  # The group and time of each of the examples.
    preview: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    together: Examples | None = None  # Rows equal in this share a split. Default: their texts.
    has_label: NDArray[np.bool_] | None = None  # Whether each row of the table is an example.
    unlabelled: Examples | None = None  # The other rows.
    # The rest is only for a train file.
    pool: Pool | None = None
    scorable: NDArray[np.bool_] | None = None  # [examples] None if any of them may be scored.
    model_labelled: bool = False  # Whether a model labelled those that may.

    @property
    def scorable_rows(self) -> int:
        return len(self.examples) if self.scorable is None else int(self.scorable.sum())

    @property
    def can_be_scored(self) -> bool:
        """A file that is being labelled may have too few such rows so far."""
        is_whole = self.pool is None and self.scorable is None
        return is_whole or self.scorable_rows >= FEWEST_SCORED

    @property
    def metric(self) -> str:
        """The default. A few labelled rows cannot show that the classes are imbalanced."""
        reader = reader_of(self.schema.kind)
        if self.pool and self.scorable_rows < ENOUGH_SCORED and not reader.several_labels:
            return "accuracy"
        return reader.metric(self.examples.gold)

    def take(self, rows: Ints) -> "LabelledFile":
        extras = {k: dataclasses.replace(c, codes=c.codes[rows]) for k, c in self.extras.items()}
        scorable = None if self.scorable is None else self.scorable[rows]
        return dataclasses.replace(
            self, examples=self.examples.take(rows), extras=extras, scorable=scorable
        )

    def units(self, hashes: Hashes) -> Ints:
        """Numbers the sets of rows that belong together. `hashes` are those of the texts."""
        groups = _groups(self.extras["group"]) if "group" in self.extras else None
        return units_of(hashes if self.together is None else self.together.text_hashes(), groups)

    def grouped(self) -> Examples:
        """The examples, with their `groups` if the file has any."""
        if "group" not in self.extras and self.together is None:
            return self.examples
        return dataclasses.replace(self.examples, groups=self.units(self.examples.text_hashes()))


def _groups(cells: LabelCells) -> Ints:
    numbers: dict[str, int] = {"": -1}
    names = (fold(spelled(cell)) for (cell,) in cells.values)
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])[cells.codes]


def read_labelled(
    table: Table,
    keys: Reading,
    extras: Mapping[str, Column],
    pairs: bool | None = None,
    in_progress: bool = False,
) -> LabelledFile:
    """`in_progress` says that it is being labelled, so that it may have no label yet."""
    file = _read(table, keys, extras, pairs, in_progress)
    used = {
        columns.find(table, column, key)
        for key in ("text", "label")
        for column in columns.flattened(file.schema.columns.get(key))
    }
    is_example = np.ones(len(file.examples), np.bool_) if file.has_label is None else file.has_label
    return dataclasses.replace(file, examples=with_origins(file.examples, table, is_example, used))


def _read(
    table: Table, keys: Reading, extras: Mapping[str, Column], pairs: bool | None, in_progress: bool
) -> LabelledFile:
    if not table.sample:
        raise no_rows(table)
    notes = []
    others = {key: [columns.find(table, column, key)] for key, column in extras.items()}
    readers = candidates(keys)
    for reader in readers.values():
        if reader.read_table and (found := reader.read_table(table, keys, others)):
            return found
    taken = [each[0] for each in others.values()]
    label = [columns.find(table, column, "label") for column in columns.flattened(keys.label)]
    if keys.text is None:
        texts = columns.guess_texts(table, taken + label, pairs)
    else:
        texts = columns.find_texts(table, keys.text)
    in_texts = [at for part in texts for at in part]
    if not label:
        label = columns.guess_label(table, taken + in_texts)
        notes.append(f"the label is column {columns.key_of(table, label)!r} (data.label)")
    if keys.text is None:
        notes[:0] = columns.describe_texts(table, texts, taken + label)
    if set(label) & set(in_texts) or len(set(label)) < len(label):
        raise UserError(
            f"{table.source}: data.text and data.label name a column twice. Name each one once."
        )

    others["label"] = label
    if spilled := [
        at for at in columns.spilled_columns(table) if at not in taken + in_texts + label
    ]:
        others["spilled"] = spilled
    examples, lines, cells = read_columns(table, texts, others)
    label_cells = cells.pop("label")
    if labeller_columns(table) and keys.labels is None:
        label_cells = dataclasses.replace(label_cells, adds_labels=True)
    _refuse_spans(label_cells)
    if spilled:
        _count_spilled(table, cells.pop("spilled"), lines)
    kind = keys.kind or next(
        name for name in readers if readers[name].recognises(label_cells, keys)
    )
    notes += [] if keys.kind else [f"the kind of task is {kind} (data.kind)"]
    read_cells = readers[kind].read_cells
    assert read_cells, "a reader with `read_table` alone refuses a table that it cannot read"
    labelled = read_cells(label_cells, keys)
    preview = examples.preview(labelled.shown[code] for code in label_cells.codes)
    has_label = np.array([shown is not None for shown in labelled.shown])[label_cells.codes]
    if not (has_label.any() or (in_progress and labelled.labels)):
        raise UserError(
            f"{table.source}: no row has a label in column {listing(label_cells.columns)}. Fill "
            "it in, set data.label, or start from a list of the labels: init --label-names FILE. "
            "If it holds formulas, save the file from a spreadsheet."
        )
    if not in_progress:
        _remark(table, "has no label, and is left out.", lines[~has_label])
    blank = examples.blank()
    empty = blank & has_label
    if blank[has_label | in_progress].all():
        raise UserError(f"{table.source}: every text is empty. Check data.text.")
    _remark(table, "has an empty text, and is kept.", lines[empty])
    waiting = np.flatnonzero(~has_label & ~blank)
    numbers = np.array([table.number_of(at, lines[at]) for at in waiting.tolist()], np.int64)
    unlabelled = dataclasses.replace(examples.take(waiting), numbers=numbers)
    examples = Examples(examples.texts, labelled.targets[label_cells.codes])
    if not has_label.all():
        examples = examples.take(np.flatnonzero(has_label))

    remembered = {"text": columns.key_of(table, texts), "label": columns.key_of(table, label)}
    remembered |= labelled.keys | keys.model_dump(include={"encoding"}, exclude_none=True)
    schema = Schema(
        kind,
        tuple(labelled.labels),
        positive_label=labelled.positive_label,
        pairs=len(texts) == 2,
        columns=remembered,
    )
    return LabelledFile(
        table.source,
        schema,
        examples,
        {key: dataclasses.replace(c, codes=c.codes[has_label]) for key, c in cells.items()},
        preview,
        table.notes + [f"{table.source}: {note}" for note in notes + labelled.notes],
        table.warnings() + labelled.warnings,
        has_label=has_label,
        unlabelled=unlabelled,
    )


def _refuse_spans(cells: LabelCells) -> None:
    for value, (cell, *_) in enumerate(cells.values):
        if spans_in(cell):
            raise UserError(
                f"{cells.place(value)}: column {cells.columns[0]} marks spans inside the text, and "
                "this kind of task labels whole texts. Set data.label to a column of such labels, "
                "or data.kind to token_classification to learn the spans."
            )


def _count_spilled(table: Table, cells: LabelCells, lines: NDArray[np.int64]) -> None:
    filled = np.array([not is_blank(list(value)) for value in cells.values])[cells.codes]
    cause = (
        "has cells in columns with no name, which are ignored. If they are part of its text, join "
        "the columns: data.text=[[a, b]]."
    )
    _remark(table, cause, lines[filled])


def _remark(table: Table, cause: str, lines: NDArray[np.int64]) -> None:
    if len(lines):
        table.remarks.add(cause, int(lines[0]), len(lines))
