"""Prodigy's `db-out`: a row proposes a label, and its `answer` accepts, rejects or ignores it."""

from typing import Any

from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.table import Remarks, Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices

ANSWERS = {"accept", "reject", "ignore"}


def adapt(table: Table, request: TableRequest) -> Table | None:
    answer = table.column("answer")
    label, choices, spans = map(table.column, ("label", "accept", "spans"))
    proposed = [at for at in (choices, label, spans) if at is not None]
    if request.texts_alone or answer is None or not proposed:
        return None
    answers = {fold(row[answer]) for row in table.sample} - {""}
    if not answers or not answers <= ANSWERS:
        return None
    # With `answer` as the label, what was proposed may be the second text of a pair.
    needs_consent = [] if "answer" in request.wanted else proposed

    def answered(cells: list[Any]) -> list[Any]:
        given = fold(as_text(cells[answer]))
        void = [] if given == "accept" else needs_consent
        void = [*void, answer] if given == "ignore" else void
        if given == "accept" and spans is not None and cells[spans] is None:
            cells = [*cells[:spans], [], *cells[spans + 1 :]]  # Nothing in it was to be marked.
        return [None if at in void else cell for at, cell in enumerate(cells)]

    yes_or_no = proposed[0] == label and _asks_of_one_label(table, label)
    note = "Prodigy's format: a row that was ignored has no label, and a rejected label is not one"
    found = table.mapped(answered, label_columns=[answer if yes_or_no else proposed[0]], note=note)
    return found if choices is None else settle_choices(found, [choices], request)


def _asks_of_one_label(table: Table, label: int) -> bool:
    asked = (fold(as_text(cells[label])) for _, cells in table.read(Remarks()))
    first = next(filter(None, asked), "")
    return all(name in (first, "") for name in asked)
