"""One file's labelled rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Column, Reading, read_as
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.kinds import KINDS, guess_kind
from nlptrials.data.user_files.labelling import LabelCells
from nlptrials.data.user_files.rows import no_rows, read_columns
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.table import Table
from nlptrials.tasks.question_answering import labels as questions


@dataclasses.dataclass(frozen=True)
class LabelledFile:
    source: str
    schema: Schema
    examples: Examples
    extras: dict[str, LabelCells]  # The group and time of each of the examples.
    preview: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    together: Examples | None = None  # What keeps rows in one split, if not their whole text.


def read_labelled(
    table: Table, keys: Reading, extras: Mapping[str, Column], pairs: bool | None = None
) -> LabelledFile:
    if not table.sample:
        raise no_rows(table)
    notes = []
    others = {key: [columns.find(table, column, key)] for key, column in extras.items()}
    asked = keys.kind is not None and read_as(keys.kind) == questions.KIND
    if (asked or not keys.kind) and (found := questions.find_columns(table, keys, asked)):
        return _read_questions(table, keys, *found, others)
    taken = [each[0] for each in others.values()]
    label = [columns.find(table, column, "label") for column in columns.flattened(keys.label)]
    if keys.text is None:
        texts = columns.guess_texts(table, taken + label, pairs)
        notes.append(f"the text is column {columns.key_of(table, texts)!r} (data.text)")
    else:
        texts = columns.find_texts(table, keys.text)
    in_texts = [at for part in texts for at in part]
    if not label:
        label = columns.guess_label(table, taken + in_texts)
        notes.append(f"the label is column {columns.key_of(table, label)!r} (data.label)")
    if set(label) & set(in_texts) or len(set(label)) < len(label):
        raise UserError(
            f"{table.source}: data.text and data.label name a column twice. Name each one once."
        )

    examples, lines, cells = read_columns(table, texts, {"label": label, **others})
    label_cells = cells.pop("label")
    kind = keys.kind or guess_kind(label_cells, keys)
    notes += [] if keys.kind else [f"the kind of task is {kind} (data.kind)"]
    labelled = KINDS[read_as(kind)].read(label_cells, keys)
    preview = examples.preview(labelled.shown[code] for code in label_cells.codes)
    has_label = np.array([shown is not None for shown in labelled.shown])[label_cells.codes]
    if not has_label.any():
        raise UserError(
            f"{table.source}: no row has a label in column {listing(label_cells.columns)}. Fill "
            "it in, or set data.label. If it holds formulas, save the file from a spreadsheet."
        )
    _remark(table, "has no label, and is left out.", lines[~has_label])
    empty = examples.blank() & has_label
    if empty[has_label].all():
        raise UserError(f"{table.source}: every text is empty. Check data.text.")
    _remark(table, "has an empty text, and is kept.", lines[empty])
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
    )


def _read_questions(
    table: Table,
    keys: Reading,
    texts: columns.Texts,
    label: list[int],
    others: dict[str, list[int]],
) -> LabelledFile:
    examples, lines, cells = read_columns(table, texts, {"label": label, **others})
    examples, usable = questions.read(table, examples, lines, cells.pop("label"), keys)
    examples = examples.take(np.flatnonzero(usable))
    named = {"text": columns.key_of(table, texts), "label": columns.key_of(table, label[:1])}
    remembered = named | keys.model_dump(include={"encoding"}, exclude_none=True)
    notes = [] if keys.kind else [f"the kind of task is {questions.KIND} (data.kind)"]
    notes += [
        f"the {k} is column {v!r} (data.{k})" for k, v in named.items() if not getattr(keys, k)
    ]
    if unanswered := sum(not each.texts for each in examples.gold):
        notes.append(f"{unanswered:,} question(s) have no answer, which is then the right one")
    schema = questions.schema_for(examples.gold)
    return LabelledFile(
        table.source,
        dataclasses.replace(schema, kind=keys.kind or schema.kind, columns=remembered),
        examples,
        {key: dataclasses.replace(c, codes=c.codes[usable]) for key, c in cells.items()},
        examples.preview(list(gold.texts) for gold in examples.gold),
        table.notes + [f"{table.source}: {note}" for note in notes],
        table.warnings(),
        together=Examples(examples.texts[1:]),
    )


def _remark(table: Table, cause: str, lines: NDArray[np.int64]) -> None:
    if len(lines):
        table.remarks.add(cause, int(lines[0]), len(lines))
