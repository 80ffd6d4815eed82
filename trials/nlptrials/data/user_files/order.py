"""Puts the rows of a sheet from `audit` back in the order of the file that was audited.

Batches and samples are drawn by a row's place, so another order would train another model.
"""

import numpy as np

from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.labelling import spelled
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.own_sheets import row_column
from nlptrials.io.tables.table import Remarks, Table


def in_audited_order(file: LabelledFile, table: Table) -> LabelledFile:
    """Rows that were added come last. Any other file is returned as it is."""
    at = row_column(table)
    if at is None or file.has_label is None or file.together is not None:
        return file
    written = [spelled(as_text(cells[at])) for _, cells in table.read(Remarks())]
    numbers = np.array([float(cell) if cell.isdecimal() else np.inf for cell in written])
    order = np.argsort(numbers[file.has_label], kind="stable")
    return file.take(order)
