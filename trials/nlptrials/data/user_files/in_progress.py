"""Reads a train file that is being labelled. It may have no labels yet, and no column for them."""

import dataclasses
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Column, DataConfig, read_as
from nlptrials.data.examples import Examples, Pool
from nlptrials.data.unseen import ENOUGH_SCORED, FEWEST_SCORED
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.label_names import descriptions_of, names_of
from nlptrials.data.user_files.labelled_file import LabelledFile, read_labelled
from nlptrials.data.user_files.labelling import is_missing, spelled
from nlptrials.data.user_files.splits import shuffled_units
from nlptrials.errors import UserError
from nlptrials.io.tables import names as usual
from nlptrials.io.tables.cells import as_text, fold, fold_name, unused_names
from nlptrials.io.tables.own_sheets import AT_RANDOM, MODEL, UNCERTAIN, labeller_columns
from nlptrials.io.tables.table import Table

NAMED_KINDS = ("classification", "multi_label")
POOL_ROWS_PER_LABEL = 50
POOL_ROWS = (1000, 5000)  # The least and the most that a larger file gives.


def read_in_progress(table: Table, data: DataConfig, extras: Mapping[str, Column]) -> LabelledFile:
    """Any other train file is read as usual."""
    names, is_sheet = names_of(data), labeller_columns(table) is not None
    if not (names or is_sheet) or (data.kind and read_as(data.kind) not in NAMED_KINDS):
        return read_labelled(table, data, extras)
    label = [columns.find(table, column, "label") for column in columns.flattened(data.label)]
    label = label or _label_columns(table, data, names or [])
    # Names that only stand for a file's numbers ask for nothing more.
    if not is_sheet and (len(label) > 1 or (label and _holds_numbers(table, label[0]))):
        return read_labelled(table, data, extras)

    keys = data
    if label and data.label is None:
        keys = data.model_copy(update={"label": columns.key_of(table, label)})
        table.notes.append(f"{table.source}: the label is column {keys.label!r} (data.label)")
    elif not label:
        table.notes.append(f"{table.source}: no column has labels yet (data.label)")
        table = table.mapped(lambda cells: [*cells, ""])
        table.names = [
            *table.names,
            *unused_names(["label"] if any(table.names) else [""], table.names),
        ]
        keys = data.model_copy(update={"label": len(table.names) - 1})
    file = read_labelled(table, keys, extras, in_progress=True)
    if file.schema.pairs or read_as(file.schema.kind) not in NAMED_KINDS:
        if len(file.examples):
            return read_labelled(table, data, extras)
        raise UserError(
            f"{table.source} has pairs of texts, and a label's name cannot tell how two texts "
            "relate. Label some rows, or read the two as one text: init --text A --text B --join."
        )
    remembered = dict(file.schema.columns)
    if not label:
        del remembered["label"]
    if names and len(file.schema.labels) > len(names) and not data.labels:  # `label` added some.
        remembered["label_names"] = list(file.schema.labels)
    file = dataclasses.replace(file, schema=dataclasses.replace(file.schema, columns=remembered))
    return _with_pool(file, data)


def _label_columns(table: Table, data: DataConfig, names: list[str]) -> list[int]:
    """The likeliest, if they can hold these labels. A file of texts has other columns too."""
    taken = [columns.find(table, key, "text") for key in columns.flattened(data.text)]
    added = list(labeller_columns(table) or ())
    profiles = columns.profiles(table, [*taken, *added])
    known = {fold(spelled(name)) for name in names}
    for column in reversed(profiles):
        firsts = [re.split(r'[|;"]', cell.lstrip('["'))[0] for cell in column.cells]
        if sum(fold(first) in known for first in firsts) * 2 > len(firsts):
            return [column.at]
    plainly_named = [column.at for column in profiles if column.name in usual.LABEL]
    if plainly_named or added:
        return plainly_named[:1] or [added[0] - 1]
    try:
        texts = taken or [at for part in columns.guess_texts(table, [], None) for at in part]
        guessed = columns.guess_label(table, texts)
    except UserError:
        return []
    if len(guessed) > 1:
        return guessed if all(fold(table.names[at]) in known for at in guessed) else []
    cells = {spelled(row[guessed[0]]) for row in table.sample}
    numbers = {number for cell in cells for number in re.findall(r"-?\d+", cell)} - {"-1"}
    counts_from_zero = "0" in numbers and numbers <= set(map(str, range(len(names))))
    is_named = fold_name(table.names[guessed[0]]) in usual.CATEGORY or not any(table.names)
    fits = is_named or (counts_from_zero and len(numbers) * 2 > len(names))
    return guessed if fits and _holds_numbers(table, guessed[0]) else []


def _holds_numbers(table: Table, at: int) -> bool:
    cells = [row[at] for row in table.sample if not is_missing(row[at])]
    return bool(cells) and not any(re.search(r"[^\W\d]", spelled(cell)) for cell in cells)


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
    hashes, firsts = np.unique(unlabelled.text_hashes(), return_index=True)
    is_new = ~np.isin(hashes, labelled.text_hashes())
    hashes, firsts = hashes[is_new], firsts[is_new]
    if len(firsts):
        firsts = firsts[shuffled_units(np.arange(len(firsts)), hashes, seed)]
    return unlabelled.take(firsts[: pool_size(labels)])


def pool_size(labels: int) -> int:
    return int(np.clip(POOL_ROWS_PER_LABEL * labels, *POOL_ROWS))


def with_scorable(file: LabelledFile, table: Table) -> LabelledFile:
    """In a sheet of `label`, the rows that a model asked about are harder than the rest."""
    added = labeller_columns(table)
    if added is None or not len(file.examples):
        return file
    assert file.examples.numbers is not None
    marks = {n: [fold(as_text(cells[at])) for at in added] for n, cells in table.numbered_rows()}
    by, drawn = np.array([marks[number] for number in file.examples.numbers]).T
    by_model = np.char.startswith(by, MODEL.strip())
    is_fair = drawn == AT_RANDOM
    is_earlier = (drawn == "") & ~by_model
    # A few labels from before are likely to be chosen examples, and not a sample.
    if is_earlier.sum() >= ENOUGH_SCORED or not np.isin(drawn, (AT_RANDOM, UNCERTAIN)).any():
        is_fair |= is_earlier
    units = file.units(file.examples.text_hashes())

    def whole_units(rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return ~np.isin(units, units[~rows])

    scorable = whole_units(is_fair & ~by_model)
    if scorable.sum() < FEWEST_SCORED:
        scorable = whole_units(is_fair)
    if scorable.all() and not by_model.any():
        return file
    note = (
        f"{file.source}: {scorable.sum():,} of the {len(scorable):,} labelled rows are a fair "
        "sample, and only those are scored"
    )
    return dataclasses.replace(
        file,
        scorable=scorable,
        model_labelled=bool(by_model[scorable].any()),
        notes=[*file.notes, note],
    )
