"""Doccano's export: `id`, `text`, the labels and `Comments`, as JSON, JSON Lines or CSV."""

import dataclasses
from typing import Any

from nlptrials.io.tables import names
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.table import Remarks, Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices
from nlptrials.io.tables.tools.spans import spans_in
from nlptrials.io.tables.tools.unmarked import settle_unmarked

NOTE = "Doccano's format"


def adapt(table: Table, request: TableRequest) -> Table | None:
    labels = [at for at in map(table.column, ("label", "cats", "entities")) if at is not None]
    comments = table.column("comments")
    if request.texts_alone:
        return None
    if comments is None:
        return _without_comments(table, request)
    if not labels or table.column("id") is None:
        return None
    if table.dialect:
        return _split_at_hashes(table, labels[0], request)
    if not any(all(row[at].startswith("[") for at in (*labels, comments)) for row in table.sample):
        return None
    spans = {at for _, cells in table.read(Remarks()) for at in labels if spans_in(cells[at])}
    found = table.mapped(list, label_columns=labels, note=NOTE)
    found = settle_choices(found, [at for at in labels if at not in spans], request)
    return settle_unmarked(found, request)


def _without_comments(table: Table, request: TableRequest) -> Table | None:
    """Earlier versions export the id, the text, its spans and any fields of the user's."""
    columns = map(table.column, ("entities", *names.LABEL, *names.CATEGORY))
    named = {at for at in columns if at is not None}
    if len(named) != 1 or request.layout.labels_words is False:
        return None  # There may be a class to learn, beside the spans.
    (at,) = named
    if not any(spans_in(row[at]) for row in table.sample):
        return None
    if table.column("id") is None and not request.layout.unmarked_rows:
        return None
    settled = settle_unmarked(table.mapped(list, label_columns=[at]), request)
    return dataclasses.replace(settled, label_columns=table.label_columns)


def _split_at_hashes(table: Table, at: int, request: TableRequest) -> Table | None:
    """In CSV, a row's labels are sorted and joined by #. `C#` is one label."""

    def parts(cell: Any) -> list[str]:
        labels = as_text(cell).split("#")
        return labels if all(labels) and labels == sorted(labels) else [cell]

    values = {as_text(cells[at]) for _, cells in table.read(Remarks())}
    joined = [labels for labels in map(parts, values) if len(labels) > 1]
    if not any(request.several_labels or values.intersection(labels) for labels in joined):
        return None

    def split(cells: list[Any]) -> list[Any]:
        return [*cells[:at], parts(cells[at]) if cells[at] else None, *cells[at + 1 :]]

    return settle_choices(table.mapped(split, label_columns=[at], note=NOTE), [at], request)
