"""Adapters for what labelling tools write.

Each takes a table as it was read, and returns it with its labels in plain columns, or None if
another tool wrote it. A text with no usable label keeps its row, and gets an empty cell.
"""

from nlptrials.io.tables.table import Table, TableRequest
from nlptrials.io.tables.tools import doccano, label_studio, prodigy

ADAPTERS = (label_studio.adapt_tasks, label_studio.adapt_flat, prodigy.adapt, doccano.adapt)


def adapted(table: Table, request: TableRequest) -> Table:
    return next(filter(None, (adapt(table, request) for adapt in ADAPTERS)), table)
