"""Finds a table's words and tags, or its texts and spans, and makes a labelled file of them."""

import collections
import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading
from nlptrials.data.examples import Examples, Ints, Schema
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.label_names import names_of
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.rows import read_columns
from nlptrials.data.words import joined
from nlptrials.errors import UserError
from nlptrials.io.tables import limits, names
from nlptrials.io.tables.cells import as_text, fold_name, listing
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.tools.spans import spans_in
from nlptrials.tasks.token_classification.marked_texts import read_spans
from nlptrials.tasks.token_classification.tagged_words import flat_list, read_tags, words_in
from nlptrials.tasks.token_classification.tags import (
    IOB2,
    OUTSIDE,
    PLAIN,
    Tagged,
    iob2_tags,
    types_of,
)

KIND = "token_classification"
WORDS = ("tokens", "words")
TAGS = ("nertags", "ner", "tags", "labels", "label", "upos", "postags", "pos")
OF_WHOLE_TEXTS = frozenset({*names.LABEL, *names.CATEGORY, "cats", "accept"})


def read_table(table: Table, keys: Reading, others: dict[str, list[int]]) -> LabelledFile | None:
    if (found := _find_columns(table, keys)) is None:
        return None
    text, label, has_words = found
    if not keys.kind and keys.label is None and _has_class(table, keys, others):
        return None
    extras = read_columns(table, [], others)[2] if others else {}
    cells, every = {}, 0
    for row, (line, own) in enumerate(table.rows()):
        every += 1
        if as_text(own[label]).strip():
            cells[row] = line, own[text], own[label]
        else:
            table.remarks.add("has no label, and is left out.", line)
    if has_words:
        rows, plain = read_tags(table, cells, keys)
    else:
        rows, plain = read_spans(table, cells, keys), False
    if not rows:
        raise UserError(f"{table.source}: no row has tags that fit its text. Check data.label.")
    labels = _labels(table, [(cells[row][0], gold) for row, gold in rows.items()], keys, plain)
    golds = list(rows.values())
    examples = Examples.of([gold.text for gold in golds], targets=np.array(golds, object))
    named = {"text": columns.key_of(table, [text]), "label": columns.key_of(table, [label])}
    notes = [] if keys.kind else [f"the kind of task is {KIND} (data.kind)"]
    notes += [
        f"the {k} is column {v!r} (data.{k})" for k, v in named.items() if getattr(keys, k) is None
    ]
    if plain and OUTSIDE in labels and not keys.labels:
        notes.append("O is a tag like any other. For entities, list B- tags in data.labels")
    remembered = named | keys.model_dump(include={"encoding"}, exclude_none=True)
    remembered |= {"label_names": names_of(keys)} if keys.label_names else {}
    options = {"scheme": PLAIN if plain else IOB2}
    return LabelledFile(
        table.source,
        Schema(keys.kind or KIND, tuple(labels), columns=remembered, options=options),
        examples,
        {key: dataclasses.replace(c, codes=c.codes[list(rows)]) for key, c in extras.items()},
        examples.preview(gold.shown for gold in golds),
        table.notes + [f"{table.source}: {note}" for note in notes],
        table.warnings(),
        has_label=np.isin(np.arange(every), list(rows)),
    )


def _labels(table: Table, rows: list[tuple[int, Tagged]], keys: Reading, plain: bool) -> list[str]:
    """The model's tags, from each row's line and gold. `data.labels` may name tags or types."""
    seen = {span.label for _, gold in rows for span in gold.spans}
    if len(seen) > limits.LABELS:
        raise UserError(f"{table.source} has over {limits.LABELS:,} tags. Check data.label.")
    known = sorted(seen)
    if keys.labels:
        known = list(dict.fromkeys(keys.labels)) if plain else types_of(keys.labels)
    if new := seen - set(known):
        cause = (
            f"has a tag that is not among the training labels ({listing(sorted(new))}), so the "
            "model cannot get it right."
        )
        for line, gold in rows:
            if any(span.label in new for span in gold.spans):
                table.remarks.add(cause, line)
    return known if plain else iob2_tags(known)


def _find_columns(table: Table, keys: Reading) -> tuple[int, int, bool] | None:
    """The text's column, the label's, and whether they are words and tags. None if none are."""
    texts = [columns.find(table, column, "text") for column in columns.flattened(keys.text)]
    label = [columns.find(table, column, "label") for column in columns.flattened(keys.label)]
    every, found = range(len(table.names)), None
    if len(texts) < 2 and len(label) < 2:
        candidates = label or [*table.label_columns, *_named(table, TAGS), *every]
        spans = [at for at in candidates if _holds_spans(table, at)]
        words = texts or _named(table, WORDS) or _named(table, names.TEXT)
        words = [at for at in words if keys.kind or _holds_lists(table, at)]
        tags = [at for at in candidates if words and at != words[0] and _fits(table, words[0], at)]
        if not keys.kind:  # A text has as many words as its tokens, and one word may have a class.
            tags = [at for at in tags if _holds_several(table, at, bool(label))]
        if spans:
            taken = [at for at in every if at in spans or _holds_lists(table, at)]
            found = (texts or columns.guess_texts(table, taken, False)[0])[-1], spans[0], False
        elif tags:
            found = words[0], tags[0], True
        elif keys.kind and words and label:  # Reading it says what is wrong, and on which line.
            found = words[0], label[0], not _holds_only(table, label[0], "[]")
        classes = set(_named(table, tuple(OF_WHOLE_TEXTS))) - {*spans, *tags}
        stated = found is not None and table.label_columns == [found[1]]
        if classes and not (keys.kind or label or stated):  # The spans may be notes on a class.
            return None
    if keys.kind and not found:
        raise UserError(
            f"{table.source}: cannot find words and tags, or a text and its spans. Set data.text "
            "and data.label to one column each, or data.format to conll if each line is one word."
        )
    return found


def _has_class(table: Table, keys: Reading, others: dict[str, list[int]]) -> bool:
    """Whether the file has a text, and the likeliest label is a plain value that varies."""
    taken = [each[0] for each in others.values()]
    try:
        if keys.text is None:
            texts = columns.guess_texts(table, taken, None)
        else:
            texts = columns.find_texts(table, keys.text)
        in_texts = [at for part in texts for at in part]
        label = columns.guess_label(table, taken + in_texts)[0]
    except UserError:
        return False
    if any(_holds_lists(table, at) for at in in_texts) or _holds_spans(table, label):
        return False
    return not _holds_lists(table, label) and len(columns.Profile.of(table, label).values) > 1


def _named(table: Table, candidates: tuple[str, ...]) -> list[int]:
    folded = list(map(fold_name, table.names))
    return [folded.index(name) for name in candidates if name in folded]


def _holds_spans(table: Table, at: int) -> bool:
    return any(row[at].startswith("[") and spans_in(row[at]) for row in table.sample)


def _holds_only(table: Table, at: int, cell: str) -> bool:
    return all(row[at] in ("", cell) for row in table.sample)


def _holds_lists(table: Table, at: int) -> bool:
    cells = [row[at] for row in table.sample if row[at]]
    return bool(cells) and all(flat_list(cell) is not None for cell in cells)


def _holds_several(table: Table, at: int, is_label: bool) -> bool:
    """Whether a row has several tags. They may be a text only in the column of `data.label`."""
    several = any(len(words_in(row[at])) > 1 for row in table.sample)
    return several and (is_label or _holds_lists(table, at))


def _fits(table: Table, words: int, tags: int) -> bool:
    """Whether most rows have as many tags as words."""
    rows = [row for row in table.sample[:200] if row[tags]]
    equal = sum(len(words_in(row[words])) == len(words_in(row[tags])) for row in rows)
    return equal > 0.8 * len(rows)


def with_texts(table: Table, key: Any) -> tuple[Table, columns.Texts] | None:
    """For a file to predict on: its lists of words as texts. None if it has no such column."""
    given = [at for at in range(len(table.names)) if columns.key_of(table, [at]) == key]
    found = given or _named(table, ("text", *WORDS))
    if not found or not _holds_lists(table, found[0]):
        return None
    at = found[0]
    return table.mapped(lambda row: [*row[:at], joined(words_in(row[at])), *row[at + 1 :]]), [[at]]


def classes(targets: NDArray[Any]) -> tuple[Ints, Ints]:
    """A row is in the class of each type that it holds."""
    pairs = sorted({(row, span.label) for row, gold in enumerate(targets) for span in gold.spans})
    rows = np.array([row for row, _ in pairs], np.int64)
    numbers = {name: number for number, name in enumerate(class_names(targets))}
    return rows, np.array([numbers[label] for _, label in pairs], np.int64)


def class_names(targets: NDArray[Any]) -> list[str]:
    return sorted({span.label for gold in targets for span in gold.spans})


def counts(schema: Schema, targets: NDArray[Any]) -> dict[str, int]:
    """The entities of each type, or the words of each plain tag."""
    found = collections.Counter(span.label for gold in targets for span in gold.spans)
    plain = schema.options["scheme"] == PLAIN
    return {name: found[name] for name in (schema.labels if plain else types_of(schema.labels))}


READER = LabelReader(
    classes,
    lambda targets: "accuracy" if targets[0].is_plain else "f1",
    read_table=read_table,
    with_texts=with_texts,
    class_names=class_names,
    counts=counts,
    labels_words=True,
)
