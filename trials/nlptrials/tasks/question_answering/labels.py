"""Reads a table of questions, contexts and answers, and finds each answer in its context."""

import dataclasses
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading
from nlptrials.data.examples import Answers, Examples, Schema, answer_options
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.labelling import LabelCells
from nlptrials.data.user_files.rows import canonical, read_columns
from nlptrials.errors import UserError
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import excerpt, fold, fold_name
from nlptrials.io.tables.literals import parsed
from nlptrials.io.tables.table import Table

KIND = "question_answering"
MOST_CHOICES = 5  # A to E.


def read_table(table: Table, keys: Reading, others: dict[str, list[int]]) -> LabelledFile | None:
    if (found := _find_columns(table, keys)) is None:
        return None
    texts, label = found
    examples, lines, cells = read_columns(table, texts, {"label": label, **others})
    examples, usable = _read_answers(table, examples, lines, cells.pop("label"), keys)
    examples = examples.take(np.flatnonzero(usable))
    named = {"text": columns.key_of(table, texts), "label": columns.key_of(table, label[:1])}
    remembered = named | keys.model_dump(include={"encoding"}, exclude_none=True)
    notes = [] if keys.kind else [f"the kind of task is {KIND} (data.kind)"]
    notes += [
        f"the {k} is column {v!r} (data.{k})" for k, v in named.items() if not getattr(keys, k)
    ]
    if unanswered := sum(not each.texts for each in examples.gold):
        notes.append(f"{unanswered:,} question(s) have no answer, which is then the right one")
    return LabelledFile(
        table.source,
        Schema(keys.kind or KIND, pairs=True, columns=remembered, options=_options(examples.gold)),
        examples,
        {key: dataclasses.replace(c, codes=c.codes[usable]) for key, c in cells.items()},
        examples.preview(list(gold.texts) for gold in examples.gold),
        table.notes + [f"{table.source}: {note}" for note in notes],
        table.warnings(),
        together=Examples(examples.texts[1:]),
        has_label=usable,
    )


def _find_columns(table: Table, keys: Reading) -> tuple[columns.Texts, list[int]] | None:
    """The columns of [question, context] and of [answer, start]. None if there are none."""

    def named(candidates: tuple[str, ...]) -> list[int]:
        folded = list(map(fold_name, table.names))
        return [folded.index(name) for name in candidates if name in folded][:1]

    texts = [named(names.QUESTION), named(names.CONTEXT)]
    if keys.text is not None:
        texts = columns.find_texts(table, keys.text)
    label = [columns.find(table, column, "label") for column in columns.flattened(keys.label)]
    label = label or named(names.ANSWER)
    fits = len(texts) == 2 and all(texts) and len(label) in (1, 2)
    if keys.kind and not fits:
        raise UserError(
            f"{table.source}: cannot tell the question, the context and the answer. Set data.text "
            "to [QUESTION, CONTEXT], and data.label to the answer's column."
        )
    if not keys.kind and not (fits and _quotes_its_context(table, texts[1], label[0])):
        return None
    return texts, label if len(label) == 2 else label + named(names.ANSWER_START)


def _quotes_its_context(table: Table, context: list[int], answer: int) -> bool:
    """Whether answers are spans of the context. A few that recur, as yes and no, are classes."""
    if fold_name(table.names[answer]) in ("answers.text", "answers"):
        return True
    rows = [(fold(row[answer]), fold(" ".join(row[at] for at in context))) for row in table.sample]
    rows = [(text, whole) for text, whole in rows if text]
    quoted = sum(text in whole for text, whole in rows)
    return quoted > 0.7 * len(rows) and len(dict(rows)) > min(len(rows) / 2, MOST_CHOICES)


def _read_answers(
    table: Table, rows: Examples, lines: NDArray[np.int64], cells: LabelCells, keys: Reading
) -> tuple[Examples, NDArray[np.bool_]]:
    """The rows with their targets, and which of them can be used."""
    targets, usable = np.empty(len(rows), object), np.ones(len(rows), np.bool_)
    contexts: dict[str, str] = {}  # Each is held once, however many questions it has.
    for row, (text, code) in enumerate(zip(rows.texts[1], cells.codes, strict=True)):
        context = contexts.setdefault(text.as_py(), text.as_py())
        given = _answers(*cells.values[code], context=context)
        targets[row] = _answers_in(context, given)
        if given and targets[row].span == (0, 0):
            if keys.bad_rows != "skip":
                raise UserError(
                    f"{table.place(lines[row])}: the answer {excerpt(given[0][0])} is not in the "
                    "context. Copy it from the context, or set data.bad_rows to skip."
                )
            table.remarks.add(
                "has an answer that is not in its context, and is left out.", lines[row]
            )
            usable[row] = False
    if not usable.any():
        raise UserError(
            f"{table.source}: no answer is in its context. Check data.text and data.label."
        )
    return Examples(rows.texts, targets), usable


def _answers(cell: str, starts: str = "", *, context: str) -> list[tuple[str, Any]]:
    """From a text, a list of texts, SQuAD's list of objects, or the hub's object of lists."""
    is_text = cell.strip() in context and cell != "[]"
    found, places = cell if is_text else parsed(cell), parsed(starts)
    if isinstance(found, dict):
        found, places = found.get("text", cell), found.get("answer_start")
    texts, places = (each if isinstance(each, list) else [each] for each in (found, places))
    pairs = [
        (text.get("text", text), text.get("answer_start")) if isinstance(text, dict) else (text, at)
        for text, at in zip(texts, [*places, *[None] * len(texts)], strict=False)
    ]
    return [
        (canonical(str(text)), at) for text, at in pairs if text is not None and str(text).strip()
    ]


def _answers_in(context: str, given: list[tuple[str, Any]]) -> Answers:
    """Locates an answer: the match nearest its stated start, else the first whole-word match."""
    texts = tuple(text for text, _ in given)
    for text, start in given:
        text, near = text.strip(), re.fullmatch(r"(\d{1,9})(\.0+)?", str(start).strip())
        if near and context.startswith(text, int(near[1])):
            return Answers(context, texts, (int(near[1]), int(near[1]) + len(text)))
        words = r"\s+".join(map(re.escape, text.split()))
        forms = [] if near else [rf"(?<!\w){words}(?!\w)", rf"(?i)(?<!\w){words}(?!\w)"]
        for form in (*forms, words, f"(?i){words}"):
            if spans := [match.span() for match in re.finditer(form, context)]:
                at = int(near[1]) if near else 0
                return Answers(context, texts, min(spans, key=lambda span: abs(span[0] - at)))
    return Answers(context, texts)


def _options(targets: NDArray[Any]) -> dict[str, Any]:
    return answer_options(not all(each.texts for each in targets))


def classes(targets: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return np.arange(len(targets)), np.array([bool(each.texts) for each in targets], np.int64)


READER = LabelReader(classes, lambda targets: "f1", read_table=read_table)
