"""Prodigy's `db-out`: a row proposes a label, and its `answer` accepts, rejects or ignores it."""

import bisect
import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.literals import parsed
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices
from nlptrials.io.tables.tools.spans import spans_in

ANSWERS = {"accept", "reject", "ignore"}
PROPOSALS = ("label", "accept", "spans")
NOTE = "Prodigy's format: a row that was ignored has no label, and a rejected label is not one"


@dataclasses.dataclass
class _Votes:
    """The decisions on one text, about the labels or the spans of one column."""

    accepted: dict[Any, Any] = dataclasses.field(default_factory=dict)  # By `_key`.
    balance: collections.Counter[Any] = dataclasses.field(default_factory=collections.Counter)
    has_accept: bool = False

    def add(self, accepted: list[Any], rejected: list[Any]) -> None:
        own = {_key(item): item for item in accepted}
        self.accepted |= own
        self.balance.update(own.keys())
        self.balance.subtract({_key(item) for item in rejected} - own.keys())

    @property
    def tie(self) -> bool:
        return 0 in self.balance.values()

    @property
    def winners(self) -> list[Any]:
        return [item for key, item in self.accepted.items() if self.balance[key] > 0]


def _key(item: Any) -> Any:
    """Two rows may describe one span with other fields, such as a score."""
    return tuple(spans_in([item]) or ()) or as_text(item)


def adapt(table: Table, request: TableRequest) -> Table | None:
    answer = table.column("answer")
    label, choices, spans = map(table.column, PROPOSALS)
    proposed = [at for at in (choices, label, spans) if at is not None]
    if request.texts_alone or answer is None or not proposed:
        return None
    answers = {fold(row[answer]) for row in table.sample} - {""}
    if not answers or not answers <= ANSWERS:
        return None

    def unless_ignored(cells: list[Any]) -> list[Any]:
        ignored = fold(as_text(cells[answer])) == "ignore"
        return [None if ignored and at == answer else cell for at, cell in enumerate(cells)]

    # With `answer` as the label, each row is an example, and its proposal may be a second text.
    asked = 0 if label is None else len(_asked(table, label))
    yes_or_no = proposed[0] == label and asked <= 1 and request.wanted.isdisjoint(PROPOSALS)
    if yes_or_no or "answer" in request.wanted:
        return table.mapped(unless_ignored, label_columns=[answer], note=NOTE)
    merged = _merged(table, answer, proposed, asked)
    return settle_choices(merged, [at for at in proposed if at != spans], request)


def _asked(table: Table, label: int) -> set[str]:
    return {fold(as_text(cells[label])) for _, cells in table.read(Remarks())} - {""}


def _merged(table: Table, answer: int, proposed: list[int], asked: int) -> Table:
    """A row for each text, in the place of its first decision, with all that was accepted.

    `asked` counts the file's labels. A text for which each was rejected has none of them.
    """
    inputs = [at for at in map(table.column, ("inputhash", "text")) if at is not None]
    label, options, spans = map(table.column, ("label", "options", "spans"))
    firsts: dict[Any, int] = {}
    decisions: dict[int, dict[int, _Votes]] = {}  # By the text's first row, then by column.
    for row, (_, cells) in enumerate(table.read(Remarks())):
        first = firsts.setdefault(tuple(as_text(cells[at]) for at in inputs) or row, row)
        votes = decisions.setdefault(first, {at: _Votes() for at in proposed})
        given = fold(as_text(cells[answer]))
        for at in proposed:
            items = _listed(cells[at])
            if given == "accept" and (at == spans or as_text(cells[at])):
                offered = [] if options is None or at in (label, spans) else cells[options]
                _accept(votes[at], items, _listed(offered))
            elif given == "reject" and len(items) == 1 and at in (label, spans):
                votes[at].add([], items)  # A rejection of several does not say which is wrong.

    def read(remarks: Remarks) -> Iterator[Row]:
        for row, (line, cells) in enumerate(table.read(remarks)):
            if row not in decisions:
                bisect.insort(remarks.skipped, line)  # So that later rows keep their numbers.
                continue
            merged = list(cells)
            for at, votes in decisions[row].items():
                all_rejected = at == label and len(votes.balance) == asked > 1
                merged[at] = None
                if votes.tie:
                    remarks.add("has decisions that tie. Settle them with `prodigy review`.", line)
                elif votes.has_accept or all_rejected:
                    merged[at], merged[answer] = votes.winners, "accept"
            yield line, merged

    notes = [*table.notes, f"{NOTE}. Decisions on one text are merged"]
    return dataclasses.replace(table, read=read, notes=notes, label_columns=proposed[:1])


def _accept(votes: _Votes, items: list[Any], options: list[Any]) -> None:
    """An option that was not chosen is rejected. So is a span with an answer of its own."""
    accepted, rejected = [], [each.get("id") for each in options if isinstance(each, dict)]
    for item in items:
        if isinstance(item, dict) and item.get("answer", "accept") != "accept":
            rejected.append(item)
        else:
            accepted.append(item)
    votes.add(accepted, rejected)
    votes.has_accept = True


def _listed(cell: Any) -> list[Any]:
    items = parsed(cell)
    if isinstance(items, list):
        return items
    return [cell] if as_text(cell).strip() else []
