"""Prodigy's `db-out`: a row proposes a label, and its `answer` accepts, rejects or ignores it."""

import bisect
import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from nlptrials.errors import UserError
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
    only_suggested: bool = True  # Whether each decision was a yes or no to a model's suggestion.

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


Decisions = dict[int, dict[int, _Votes]]  # By the text's first row, then by column.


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
    decisions = _decisions(table, answer, proposed, request)
    partial = _partly_asked(table, decisions, asked, request)
    merged = _merged(table, answer, proposed, decisions, partial, asked)
    return settle_choices(merged, [at for at in proposed if at != spans], request)


def _asked(table: Table, label: int) -> set[str]:
    return {fold(as_text(cells[label])) for _, cells in table.read(Remarks())} - {""}


def _decisions(table: Table, answer: int, proposed: list[int], request: TableRequest) -> Decisions:
    inputs = [at for at in map(table.column, ("inputhash", "text")) if at is not None]
    label, options, spans, view = map(table.column, ("label", "options", "spans", "viewid"))
    scores = [at for at, name in enumerate(table.names) if name in ("score", "meta.score")]
    firsts: dict[Any, int] = {}
    decisions: Decisions = {}
    for row, (_, cells) in enumerate(table.read(Remarks())):
        first = row
        if inputs and not request.layout.verbatim:
            first = firsts.setdefault(tuple(as_text(cells[at]) for at in inputs), row)
        votes = decisions.setdefault(first, {at: _Votes() for at in proposed})
        given = fold(as_text(cells[answer]))
        for at in proposed:
            items = _listed(cells[at])
            if given == "accept" and (at == spans or as_text(cells[at])):
                offered = [] if options is None or at in (label, spans) else cells[options]
                _accept(votes[at], items, _listed(offered))
            elif given == "reject" and len(items) == 1 and at in (label, spans):
                votes[at].add([], items)  # A rejection of several does not say which is wrong.
        if spans is not None and given == "accept":
            is_binary = view is not None and cells[view] == "ner"
            has_score = any(as_text(cells[at]) for at in scores)
            items = _listed(cells[spans])
            has_score |= any(isinstance(item, dict) and "score" in item for item in items)
            # With no span, or several, the question was about the whole text.
            votes[spans].only_suggested &= is_binary and has_score and len(items) == 1
    return decisions


def _partly_asked(
    table: Table, decisions: Decisions, asked: int, request: TableRequest
) -> set[int]:
    """The texts that may have other labels or entities than those that Prodigy asked about."""
    if request.layout.unmarked_rows == "keep":
        return set()
    label, spans = map(table.column, ("label", "spans"))
    accepted = {
        row: votes
        for row, votes in decisions.items()
        if any(each.has_accept for each in votes.values())
    }
    partial, what = set(), "entities"
    if label is not None and asked:
        several, what = request.several_labels, "labels"
        if several is None:
            several = any(len(votes[label].winners) > 1 for votes in accepted.values())
        if several:
            partial = {row for row, votes in accepted.items() if len(votes[label].balance) < asked}
    elif spans is not None and table.column("accept") is None:
        partial = {row for row, votes in accepted.items() if votes[spans].only_suggested}
    if len(partial) * 2 > len(accepted) and not request.layout.unmarked_rows:
        recipe = "ner.silver-to-gold" if what == "entities" else "textcat.correct"
        raise UserError(
            f"{table.source}: for {len(partial):,} of {len(accepted):,} texts, Prodigy asked about "
            f"only some of the {what}, and a model would learn that the others are not there. "
            f"Complete them with `prodigy {recipe}`. Or set data.unmarked_rows to skip those "
            "texts, or to keep if all that applies to them was accepted."
        )
    return partial


def _merged(
    table: Table,
    answer: int,
    proposed: list[int],
    decisions: Decisions,
    partial: set[int],
    asked: int,
) -> Table:
    """A row for each text, in the place of its first decision, with all that was accepted.

    `asked` counts the file's labels. A text for which each was rejected has none of them.
    """
    label = table.column("label")

    def read(remarks: Remarks) -> Iterator[Row]:
        for row, (line, cells) in enumerate(table.read(remarks)):
            if row not in decisions:
                bisect.insort(remarks.skipped, line)  # So that later rows keep their numbers.
                continue
            merged = list(cells)
            for at, votes in decisions[row].items():
                all_rejected = at == label and len(votes.balance) == asked > 1
                merged[at] = None
                if row in partial:
                    remarks.add("was asked about only some of its labels or entities.", line)
                elif votes.tie:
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
