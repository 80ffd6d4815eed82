"""Which rows of a file that is being labelled may be scored.

Those that a model asked about are too hard, and a few chosen examples too easy.
"""

import dataclasses

import numpy as np

from nlptrials.data.enough import ENOUGH_SCORED, FEWEST_SCORED
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.own_sheets import AT_RANDOM, MODEL, PICKED, UNCERTAIN, labeller_columns
from nlptrials.io.tables.table import Table


def with_scorable(file: LabelledFile, table: Table) -> LabelledFile:
    """Any other file is returned as it is."""
    added = labeller_columns(table)
    if not ((added or file.pool) and len(file.examples)):
        return file
    by = drawn = np.full(len(file.examples), "")
    if added:
        assert file.examples.numbers is not None
        rows = table.numbered_rows()
        marks = {number: [fold(as_text(cells[at])) for at in added] for number, cells in rows}
        by, drawn = np.array([marks[number] for number in file.examples.numbers]).T
    by_model = np.char.startswith(by, MODEL.strip())
    is_fair = np.isin(drawn, (AT_RANDOM, PICKED))
    is_earlier = (drawn == "") & ~by_model
    # A few labels from before are likely to be chosen examples, and not a sample.
    is_most = 2 * is_earlier.sum() > len(file.examples) + len(file.unlabelled or ())
    if is_most or is_earlier.sum() >= ENOUGH_SCORED:
        is_fair |= is_earlier
    scorable = is_fair & ~by_model & (drawn != PICKED)
    if scorable.sum() < FEWEST_SCORED:
        scorable = is_fair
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


def sample_warnings(table: Table) -> list[str]:
    """For a sheet of `label` that is scored whole, as a test file is."""
    added = labeller_columns(table)
    if added is None:
        return []
    marks = {tuple(fold(as_text(cells[at])) for at in added) for _, cells in table.rows()}
    found = []
    if any(by.startswith(MODEL.strip()) for by, _ in marks):
        found.append("has model-labelled rows, and a score on those is agreement with that model")
    if any(drawn == UNCERTAIN for _, drawn in marks):
        found.append("has rows that were asked about for being hard, so it is no fair sample")
    return [f"{table.source} {line}." for line in found]
