"""Doccano's export: `id`, `text`, the labels and `Comments`, as JSON, JSON Lines or CSV."""

from typing import Any

from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.table import Remarks, Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices
from nlptrials.io.tables.tools.spans import spans_in
from nlptrials.io.tables.tools.unmarked import settle_unmarked

NOTE = "Doccano's format"


def adapt(table: Table, request: TableRequest) -> Table | None:
    labels = [at for at in map(table.column, ("label", "cats", "entities")) if at is not None]
    comments = table.column("comments")
    if request.texts_alone or not labels or table.column("id") is None:
        return None
    if comments is None:
        return _without_comments(table, labels, request)
    if table.dialect:
        return _split_at_hashes(table, labels[0], request)
    if not any(all(row[at].startswith("[") for at in (*labels, comments)) for row in table.sample):
        return None
    spans = {at for _, cells in table.read(Remarks()) for at in labels if spans_in(cells[at])}
    found = table.mapped(list, label_columns=labels, note=NOTE)
    found = settle_choices(found, [at for at in labels if at not in spans], request)
    return settle_unmarked(found, request)


def _without_comments(table: Table, labels: list[int], request: TableRequest) -> Table | None:
    """Earlier versions export the id, the text and its spans alone."""
    if len(table.names) != 3 or not any(spans_in(row[labels[0]]) for row in table.sample):
        return None
    return settle_unmarked(table.mapped(list, label_columns=labels), request)


def _split_at_hashes(table: Table, at: int, request: TableRequest) -> Table | None:
    """In CSV, a row's labels are sorted and joined by #. `C#` is one label."""

    def parts(cell: Any) -> list[str]:
        names = as_text(cell).split("#")
        return names if all(names) and names == sorted(names) else [cell]

    values = {as_text(cells[at]) for _, cells in table.read(Remarks())}
    joined = [names for names in map(parts, values) if len(names) > 1]
    if not any(request.several_labels or values.intersection(names) for names in joined):
        return None

    def split(cells: list[Any]) -> list[Any]:
        return [*cells[:at], parts(cells[at]) if cells[at] else None, *cells[at + 1 :]]

    return settle_choices(table.mapped(split, label_columns=[at], note=NOTE), [at], request)
