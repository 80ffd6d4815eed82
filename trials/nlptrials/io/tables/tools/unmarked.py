"""Some tools export a text that nobody has looked at just as one in which nothing was to mark."""

from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables.table import Remarks, Table, TableRequest


def settle_unmarked(table: Table, request: TableRequest) -> Table:
    """A few rows whose labels are an empty list are examples. Where most are, the user decides."""

    def is_unmarked(cells: list[Any]) -> bool:
        labels = [cells[at] for at in table.label_columns]
        return [] in labels and not any(labels)

    def unlabelled(cells: list[Any]) -> list[Any]:
        void = table.label_columns if is_unmarked(cells) else []
        return [None if at in void else cell for at, cell in enumerate(cells)]

    if request.texts_alone or request.layout.unmarked_rows == "keep":
        return table
    if request.layout.unmarked_rows == "skip":
        return table.mapped(unlabelled)
    unmarked, marked = [], 0
    for line, cells in table.read(Remarks()):
        if is_unmarked(cells):
            unmarked.append(line)
        elif any(cells[at] for at in table.label_columns):
            marked += 1
    if len(unmarked) > marked > 0:
        raise UserError(
            f"{table.place(unmarked[0])}: nothing is marked in {len(unmarked):,} of "
            f"{len(unmarked) + marked:,} texts, and the export does not say whether anyone has "
            "annotated them. Set data.unmarked_rows to skip if they are still to do, or to keep "
            "if they hold nothing to mark."
        )
    return table
