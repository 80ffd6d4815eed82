"""Tools write a list of choices even where only one is allowed. This tells the two apart."""

from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables.cells import fold_name, listing
from nlptrials.io.tables.table import Remarks, Table, TableRequest


def settle_choices(table: Table, columns: list[int], request: TableRequest) -> Table:
    """A column stays lists if some row has several labels. Otherwise a cell is its one label."""
    if request.several_labels or not columns:
        return table
    used = [at for at in columns if fold_name(table.names[at]) in request.wanted]
    used = used or (columns if columns == table.label_columns and len(columns) == 1 else [])
    single = set(columns)
    for line, cells in table.read(Remarks()):
        for at in [at for at in single if isinstance(cells[at], list) and len(cells[at]) > 1]:
            if request.several_labels is False and at in used:
                raise UserError(
                    f"{table.place(line)}: the row has several labels "
                    f"({listing(map(str, cells[at]))}), and the task takes one. Keep one, or train "
                    "with data.kind set to multi_label."
                )
            single.remove(at)
        if not single:
            return table

    def unlisted(cells: list[Any]) -> list[Any]:
        return [
            next(iter(cell), None) if at in single and isinstance(cell, list) else cell
            for at, cell in enumerate(cells)
        ]

    return table.mapped(unlisted)
