"""Reads a train file that is being labelled. It may have no labels yet, and no column for them."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from nlptrials.config.data import Column, DataConfig, read_as
from nlptrials.data.examples import Examples, Pool
from nlptrials.data.user_files.columns import key_of
from nlptrials.data.user_files.kinds import candidates
from nlptrials.data.user_files.label_column import holds_numbers, holds_only, label_columns
from nlptrials.data.user_files.label_names import descriptions_of, names_of
from nlptrials.data.user_files.labelled_file import LabelledFile, read_labelled
from nlptrials.data.user_files.splits import shuffled_texts
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing, unused_names
from nlptrials.io.tables.own_sheets import labeller_columns
from nlptrials.io.tables.table import Table

NAMED_KINDS = ("classification", "multi_label")
POOL_ROWS_PER_LABEL = 50
POOL_ROWS = (1000, 5000)  # The least and the most that a larger file gives.


def read_in_progress(table: Table, data: DataConfig, extras: Mapping[str, Column]) -> LabelledFile:
    """Any other train file is read as usual."""
    names, is_sheet = names_of(data) or [], labeller_columns(table) is not None
    if not (names or is_sheet) or (data.kind and read_as(data.kind) not in NAMED_KINDS):
        return read_labelled(table, data, extras)
    if not (data.kind or is_sheet) and data.names_no_label:
        guessing = data.model_copy(update={"label": None})
        readers = [reader.read_table for reader in candidates(guessing).values()]
        if any(read and read(table, guessing, {}) for read in readers):  # Tags, or questions.
            return read_labelled(table, guessing, extras)
    label = label_columns(table, data, names)
    keys = data.model_copy(update={"label": key_of(table, label) if label else None})
    if label and data.names_no_label:
        table.notes.append(f"{table.source}: the label is column {keys.label!r} (data.label)")
    # Names such as 1 to 5 are the labels themselves, unless the file counts from 0.
    are_literal = any(map(str.isdecimal, names)) and len(label) < 2
    are_literal = are_literal and (is_sheet or not label or holds_only(table, label[0], names))
    if are_literal:
        keys = keys.model_copy(update={"labels": names, "label_names": None})
    elif not is_sheet and (len(label) > 1 or (label and holds_numbers(table, label[0]))):
        return read_labelled(table, keys, extras)  # The names only stand for its numbers.
    if not label:
        table = _with_empty_column(table)
        keys = keys.model_copy(update={"label": len(table.names) - 1})

    file = read_labelled(table, keys, extras, in_progress=True)
    if file.schema.pairs or read_as(file.schema.kind) not in NAMED_KINDS:
        if len(file.examples):
            return read_labelled(table, keys, extras)
        raise UserError(
            f"{table.source} has pairs of texts, and a label's name cannot tell how two texts "
            "relate. Label some rows, or read the two as one text: init --text A --text B --join."
        )
    remembered, notes = dict(file.schema.columns), list(file.notes)
    if not label:
        del remembered["label"]
        notes.append(f"the labels are {listing(names)} (data.label_names)")
    if are_literal:
        remembered["labels"] = names
    elif names and not data.labels and (added := file.schema.labels[len(names) :]):
        remembered["label_names"] = list(file.schema.labels)
        notes.append(f"{table.source}: it adds labels to data.label_names: {listing(added)}")
    schema = dataclasses.replace(file.schema, columns=remembered)
    return _with_pool(dataclasses.replace(file, schema=schema, notes=notes), data)


def _with_empty_column(table: Table) -> Table:
    note = f"{table.source}: no column has labels yet (data.label)"
    name = next(unused_names(["label"], table.names)) if any(table.names) else ""
    wider = table.mapped(lambda cells: [*cells, ""], note=note)
    return dataclasses.replace(wider, names=[*table.names, name])


def _with_pool(file: LabelledFile, data: DataConfig) -> LabelledFile:
    assert file.unlabelled is not None
    descriptions, waiting = descriptions_of(data), len(file.unlabelled)
    if not (waiting or descriptions):
        return file
    rows = _pool_rows(file.unlabelled, file.examples, len(file.schema.labels), data.split_seed)
    notes = list(file.notes)
    if waiting:
        notes.append(f"{file.source}: {waiting:,} row(s) have no label yet")
    pool = Pool(rows, descriptions, is_asked_for=data.label_names is not None)
    return dataclasses.replace(file, pool=pool, notes=notes)


def _pool_rows(unlabelled: Examples, labelled: Examples, labels: int, seed: int) -> Examples:
    """A sample of the distinct texts that no labelled row has, whatever the file's order."""
    hashes = unlabelled.text_hashes()
    rows = shuffled_texts(hashes, seed)
    rows = rows[~np.isin(hashes[rows], labelled.text_hashes())]
    return unlabelled.take(rows[: pool_size(labels)])


def pool_size(labels: int) -> int:
    return int(np.clip(POOL_ROWS_PER_LABEL * labels, *POOL_ROWS))
