"""Any number of labels for each row: a list, a delimited cell, or a 0/1 column for each."""

import collections
import json
import re

import numpy as np

from nlptrials.config.data import Reading
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.labelling import (
    LabelCells,
    Labelled,
    Vocabulary,
    flag,
    is_missing,
)
from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import as_text, excerpt, fold, listing

SEPARATORS = "|;,\n"
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")


def _is_list(cell: str) -> bool:
    return cell.strip().startswith("[") and cell.strip().endswith("]")


def recognises(cells: LabelCells, keys: Reading) -> bool:
    if keys.label_separator or len(cells.columns) > 1:
        return True
    texts = [cell for (cell,) in cells.values[:20_000] if not is_missing(cell)]
    lists = [text for text in texts if _is_list(text)]
    if any(re.match(r"\s*\[\s*['\"\]]", text) or "," in text for text in lists):
        return True
    separator = _separator(texts)
    if separator is None:
        return False
    sets = {tuple(fold(part) for part in text.split(separator) if part.strip()) for text in texts}
    several = [parts for parts in sets if len(parts) > 1]
    uses = collections.Counter(part for parts in sets for part in parts)
    # In `Yes, often` or `billing|refund` as one class, the last part belongs to that class alone.
    mixes = sum(uses[part] > 1 for parts in several for part in parts) * 2 > sum(map(len, several))
    mixes = mixes or (separator != "," and any(part in sets for p in several for part in zip(p)))
    if separator == "," and all(re.fullmatch(r"-?[\d.]+,\d+", ",".join(p)) for p in several):
        _refuse_if_scores_or_sets(several, sets, cells)
        return False
    return mixes


def _refuse_if_scores_or_sets(
    pairs: list[tuple[str, ...]], sets: set[tuple[str, ...]], cells: LabelCells
) -> None:
    alone = {parts[0] for parts in sets if len(parts) == 1}
    rising = all(a in alone and b in alone and (len(a), a) < (len(b), b) for a, b in pairs)
    if pairs and rising and {second for _, second in pairs} != {"5"}:
        value = next(at for at, (cell,) in enumerate(cells.values) if "," in cell)
        raise UserError(
            f"{cells.place(value)}: {excerpt(cells.values[value][0])} could be a score or two "
            "labels. Set data.kind to regression or to multi_label."
        )


def _separator(texts: list[str]) -> str | None:
    texts = [text.strip() for text in texts if not _is_list(text)]
    return next((mark for mark in SEPARATORS if any(mark in text for text in texts)), None)


def read(cells: LabelCells, keys: Reading) -> Labelled:
    notes, kept = [], {}
    if len(cells.columns) > 1:
        sets = [_flagged(cells, value) for value in range(len(cells.values))]
        gaps = any(
            own is not None and "" in row for own, row in zip(sets, cells.values, strict=True)
        )
        notes += ["an empty cell beside filled ones is read as 0"] * gaps
    else:
        texts = cells.only_column("multi_label")
        separator = keys.label_separator or _separator(texts)
        sets = [_listed(text, separator, cells, value) for value, text in enumerate(texts)]
        if separator:
            kept["label_separator"] = separator
        if separator and not keys.label_separator:
            notes.append(f"{separator!r} separates a row's labels (data.label_separator)")
    known = keys.labels or (cells.columns if len(cells.columns) > 1 else None)
    vocabulary = Vocabulary(cells, [own or [] for own in sets], known)
    labels = vocabulary.labels
    if len(cells.codes) * len(labels) > limits.LABEL_CELLS:
        raise UserError(
            f"{cells.source} has {len(cells.codes):,} rows and {len(labels):,} labels, and the "
            f"limit for their product is {limits.LABEL_CELLS:,}. Keep the commoner labels."
        )
    targets = np.zeros((len(sets), len(labels)), np.bool_)
    for value, own in enumerate(sets):
        targets[value, [vocabulary.index(name, value) for name in own or []]] = True
    shown = [
        None if own is None else [labels[index] for index in np.flatnonzero(row)]
        for own, row in zip(sets, targets, strict=True)
    ]
    if None in sets:
        none = "0 in each column" if len(cells.columns) > 1 else "[]"
        notes.append(f"to train on a row to which no label applies, write {none}")
    notes += vocabulary.notes()
    return Labelled(labels, targets, shown, keys=kept, notes=notes, warnings=vocabulary.warnings())


def _flagged(cells: LabelCells, value: int) -> list[str] | None:
    row = zip(cells.columns, cells.values[value], strict=True)
    flags = {name: cell for name, cell in row if fold(cell)}
    for name, cell in flags.items():
        if flag(cell) is None:
            raise UserError(
                f"{cells.place(value)}: column {listing([name])} holds {excerpt(cell)}, and each "
                "of several label columns takes 0 or 1. Correct the cell, or data.label."
            )
    return [name for name, cell in flags.items() if flag(cell)] if flags else None


def _listed(text: str, separator: str | None, cells: LabelCells, value: int) -> list[str] | None:
    if is_missing(text):
        return None
    if not _is_list(text):
        return [part for part in (text.split(separator) if separator else [text]) if fold(part)]
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):  # As Python or NumPy prints a list.
        inner = text.strip()[1:-1]
        numbers = re.fullmatch(r"[\d\s]+", inner)
        items = inner.split() if numbers else ["".join(item) for item in _ITEM.findall(inner)]
    if any(isinstance(item, list | dict) for item in items):
        raise UserError(f"{cells.place(value)}: {excerpt(text)} is nested. Write a list of names.")
    names = [name for name in map(as_text, items) if fold(name)]
    if len(names) > len(set(names)) and all(flag(name) is not None for name in names):
        # A 0 or 1 for each label, as the transformers examples store them.
        raise UserError(
            f"{cells.place(value)}: {excerpt(text)} is a row of flags, not of names. Write the "
            "names or numbers of the labels that apply, or give each label a column."
        )
    return names


READER = LabelReader(np.nonzero, lambda targets: "f1_micro", read, recognises)
