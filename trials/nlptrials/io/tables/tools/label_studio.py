"""Label Studio's exports: JSON, which nests each task's annotations, and JSON-MIN or CSV."""

import collections
from collections.abc import Iterator
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import as_text, fold_name, tidy
from nlptrials.io.tables.literals import parsed
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices
from nlptrials.io.tables.tools.spans import spans_in

NOTE = "Label Studio's format"
BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement"}

Annotation = dict[str, list[Any]]  # For each control of the form, its choices or its spans.


def adapt_tasks(table: Table, request: TableRequest) -> Table | None:
    """The fields of a task's `data`, and a column for each control, such as a set of choices."""
    nested = table.column("annotations")
    fields = [at for at, name in enumerate(table.names) if name.lower().startswith("data.")]
    if nested is None or not fields:
        return None
    if not all(row[nested] in ("", "[]") or '"result"' in row[nested] for row in table.sample):
        return None
    controls: dict[str, bool] = {}  # Whether each marks spans.
    for line, cells in table.read(Remarks()):
        for annotation in _annotations(cells[nested], table.place(line)):
            for name, values in annotation.items():
                controls[name] = controls.get(name) or any(isinstance(v, dict) for v in values)
        limits.check_columns(table.source, len(controls))
    kept = _kept_columns(table, fields, set(map(fold_name, controls)), request.wanted)

    def read(remarks: Remarks) -> Iterator[Row]:
        for line, cells in table.read(remarks):
            annotations = _annotations(cells[nested], table.place(line))
            labels = [_commonest([each.get(name, []) for each in annotations]) for name in controls]
            if annotations and None in labels and not request.texts_alone:
                remarks.add("has annotations that tie. Mark one as the ground truth.", line)
            yield line, [*(cells[at] for at in kept), *labels]

    added = dict(enumerate(controls.values(), len(kept)))
    names, notes = [*kept.values(), *controls], [*table.notes, NOTE]
    found = Table(table.source, names, read, table.unit, notes=notes, label_columns=list(added))
    return settle_choices(found, [at for at, spans in added.items() if not spans], request)


def _kept_columns(
    table: Table, fields: list[int], controls: set[str], wanted: frozenset[str]
) -> dict[int, str]:
    """`data.text` becomes `text`, unless the config uses the long names."""
    if any(name.startswith("data.") for name in wanted):
        return {at: n for at, n in enumerate(table.names) if fold_name(n) not in controls}
    short = {at: table.names[at].partition(".")[2] for at in fields}
    kept = {at: table.names[at] if fold_name(n) in controls else n for at, n in short.items()}
    others = {"id", *wanted} - controls - set(map(fold_name, kept.values()))
    return {at: n for at, n in enumerate(table.names) if fold_name(n) in others} | kept


def _annotations(cell: Any, place: str) -> list[Annotation]:
    """Those that count: the ground truth, or else all that were not skipped."""
    try:
        done = [each for each in parsed(cell) or [] if not each.get("was_cancelled")]
        truth = [each for each in done if each.get("ground_truth")]
        return [_by_control(each["result"]) for each in truth or done]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{place}: the annotations are not in Label Studio's form ({error!r}). Export the "
            "project again, as JSON."
        ) from None


def _by_control(results: list[dict[str, Any]]) -> Annotation:
    found: Annotation = {}
    for result in results:
        value = result.get("value", {})  # A relation has none.
        if "start" in value and "labels" not in value:  # It describes a span, not the text.
            continue
        if values := [value] if "start" in value else _choices(value):
            found.setdefault(tidy(as_text(result["from_name"])), []).extend(values)
    return found


def _choices(value: Any) -> list[str]:
    match value:
        case {"choices": list(names)}:
            return sorted(map(as_text, names))
        case {"taxonomy": list(paths)} if all(isinstance(path, list) for path in paths):
            return sorted("/".join(map(as_text, path)) for path in paths)
        case {"rating": number} | {"number": number}:
            return [as_text(number)]
    return []


def _commonest(votes: list[list[Any]]) -> list[Any] | None:
    """None if there are no votes, or a tie."""
    ranked = collections.Counter(map(_meaning, votes)).most_common(2)
    if not ranked or (len(ranked) == 2 and ranked[0][1] == ranked[1][1]):
        return None
    return next(vote for vote in votes if _meaning(vote) == ranked[0][0])


def _meaning(vote: list[Any]) -> frozenset[Any]:
    """What two annotators must share to agree. The order in which they marked is no part of it."""
    return frozenset(spans_in(vote) or map(as_text, vote))


def adapt_flat(table: Table, request: TableRequest) -> Table | None:
    """A row for each annotation. One choice is written bare, and several inside an object."""
    if request.texts_alone or None in map(table.column, ("annotationid", "annotator")):
        return None
    # The JSON reader has made a column `topic.choices` of the objects in `topic`.
    inner = {
        at: table.column(fold_name(name.removesuffix(".choices")))
        for at, name in enumerate(table.names)
        if name.endswith(".choices")
    }
    merged = {outer: at for at, outer in inner.items() if outer is not None}
    skipped = BOOKKEEPING | {fold_name(table.names[at]) for at in merged.values()}
    own = [at for at, name in enumerate(table.names) if fold_name(name) not in skipped]

    def choices(cells: list[Any], at: int) -> list[Any]:
        if at in merged and cells[merged[at]]:
            return _choices({"choices": cells[merged[at]]})
        match parsed(cells[at]):
            case [value] | value if isinstance(value, dict):
                return _choices(value)
        return []

    lists = {at for _, cells in table.read(Remarks()) for at in own if choices(cells, at)}
    spans = {at for _, cells in table.read(Remarks()) for at in own if spans_in(cells[at])}
    annotation = table.column("annotationid") or 0

    def listed(cells: list[Any]) -> list[Any]:
        row = list(cells)
        for at in lists:
            row[at] = choices(cells, at) or ([cells[at]] if as_text(cells[at]) else None)
        for at in spans if as_text(cells[annotation]) else ():
            row[at] = cells[at] or []  # An annotation that marks nothing leaves the field out.
        return row

    found = table.mapped(listed, label_columns=own, note=NOTE)
    return settle_choices(found, sorted(lists), request)
