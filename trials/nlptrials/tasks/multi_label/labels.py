"""Any number of labels for each row: a list, a delimited cell, or a 0/1 column for each."""

import collections
import itertools
import json
import re
from typing import Any

import numpy as np

from nlptrials.config.data import Reading
from nlptrials.data.user_files.flags import is_one_hot, marked_columns
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.label_names import UNLABELLED, named, names_of
from nlptrials.data.user_files.labelling import (
    LabelCells,
    Labelled,
    Vocabulary,
    flag,
    is_missing,
)
from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import as_text, excerpt, fold

SEPARATORS = "|;,\n"
_NUMBERS = re.compile(r"[\d.\s]+")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")


def _is_list(cell: str) -> bool:
    return cell.strip().startswith("[") and cell.strip().endswith("]")


def recognises(cells: LabelCells, keys: Reading) -> bool:
    if keys.label_separator:
        return True
    if is_one_hot(cells):
        return False
    if len(cells.columns) > 1:
        return True
    texts = [cell for (cell,) in cells.values[:20_000] if not is_missing(cell)]
    lists = [text for text in texts if _is_list(text)]
    if any(re.match(r"\s*\[\s*['\"\]]", text) or "," in text for text in lists):
        return True
    if any(_NUMBERS.fullmatch(text.strip()[1:-1]) and len(text.split()) > 1 for text in lists):
        return True
    separator = _separator(texts)
    if separator is None:
        return False
    if keys.label_names and any(re.fullmatch(r"\d+(\W+\d+)+", text.strip()) for text in texts):
        return True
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
    notes, names = [], names_of(keys)
    kept: dict[str, Any] = {}
    known = keys.labels
    if len(cells.columns) > 1:
        sets = marked_columns(cells)
        gaps = any(
            own is not None and "" in row for own, row in zip(sets, cells.values, strict=True)
        )
        if gaps:
            notes.append("an empty cell beside filled ones is read as 0")
        known = known or cells.columns
    else:
        texts = cells.only_column("multi_label")
        separator = keys.label_separator or _separator(texts)
        sets = [_listed(text, separator, cells, value) for value, text in enumerate(texts)]
        if width := _flag_width(sets, texts, cells):
            notes.append("each list has a 0 or 1 for each label (data.label_names)")
            numbers = [str(at) for at in range(width)]
            names = names or (known if known and set(known) != set(numbers) else None)
            if names and len(names) != width:
                raise UserError(
                    f"{cells.source}: each list has {width} flags, and there are {len(names)} "
                    "labels. Set data.label_names to a name for each flag."
                )
            known = known or names or numbers
            sets = [own and list(itertools.compress(numbers, map(flag, own))) for own in sets]
        sets = [None if names and own == [UNLABELLED] else own for own in sets]
        sets = [own and named(own, names, cells, value) for value, own in enumerate(sets)]
        known = known or names
        kept |= {"label_names": names} if names else {}
        if separator:
            kept["label_separator"] = separator
        if separator and not keys.label_separator:
            notes.append(f"{separator!r} separates a row's labels (data.label_separator)")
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


def _listed(text: str, separator: str | None, cells: LabelCells, value: int) -> list[str] | None:
    if is_missing(text):
        return None
    if not _is_list(text):
        return [part for part in (text.split(separator) if separator else [text]) if fold(part)]
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):  # As Python or NumPy prints a list.
        inner = text.strip()[1:-1]
        items = ["".join(item) for item in _ITEM.findall(inner)]
        if _NUMBERS.fullmatch(inner):
            items = [number.removesuffix(".") for number in inner.split()]
    if any(isinstance(item, list | dict) for item in items):
        raise UserError(f"{cells.place(value)}: {excerpt(text)} is nested. Write a list of names.")
    return [name for name in map(as_text, items) if fold(name)]


def _flag_width(sets: list[list[str] | None], texts: list[str], cells: LabelCells) -> int:
    """How many labels there are, if each list has a 0 or 1 for each. Otherwise 0."""
    lists = {value: own for value, own in enumerate(sets) if own is not None}
    widths = {
        value: len(own) if _is_list(texts[value]) and None not in map(flag, own) else 0
        for value, own in lists.items()
    }
    if len(set(widths.values())) == 1 and min(widths.values()) > 1:
        return min(widths.values())
    for value, own in lists.items():
        if widths[value] > len(set(own)):  # Names would not repeat.
            odd = next(other for other in widths if widths[other] != len(own))
            raise UserError(
                f"{cells.place(odd)}: {excerpt(texts[odd])} is not a list of {len(own)} flags, as "
                f"{excerpt(texts[value])} is. Give every row a 0 or 1 for each label."
            )
    return 0


READER = LabelReader(np.nonzero, lambda targets: "f1_micro", read, recognises, several_labels=True)
