"""The spellings that people give one tag, or one type of entity."""

import collections
import re

import numpy as np

from nlptrials.config.data import Reading
from nlptrials.data.user_files.labelling import LabelCells, Vocabulary
from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import fold, tidy
from nlptrials.io.tables.table import Table
from nlptrials.tasks.token_classification.tags import OUTSIDE, is_prefixed, types_of

NAMES_OF_OUTSIDE = ("o", "other", "out", "outside", "none")
_SUFFIXED = re.compile(r"(.+)[-_]([BIESLUM])")
_LOWER_PREFIX = re.compile(r"[bieslum]-.+|[bi]")


def standard_tags(counts: collections.Counter[str], labels: list[str] | None) -> dict[str, str]:
    """Each tag as it is usually written, if the tags mark entities: `PER-B` is `B-PER`."""
    standard = {tag: tag for tag in counts}
    commonest = max(counts, key=counts.__getitem__, default="")
    outside = {"o"}
    if OUTSIDE not in counts and fold(commonest) in NAMES_OF_OUTSIDE:
        outside.add(fold(commonest))
    inside = [tag for tag in counts if fold(tag) not in outside]
    suffixed = set(filter(_SUFFIXED.fullmatch, inside))
    lowered = set(filter(_LOWER_PREFIX.fullmatch, inside))
    prefixed = sum(map(is_prefixed, inside))
    # A type alone may look the same, as `vitamin-B` and `e-mail` do.
    has_suffixes = len(suffixed) > max(prefixed, len(inside) / 2)
    has_prefixes = len(lowered) + prefixed > len(inside) / 2
    for tag in counts.keys() - {*(labels or ()), *types_of(labels or ())}:
        if fold(tag) in outside:
            standard[tag] = OUTSIDE
        elif has_suffixes and tag in suffixed:
            standard[tag] = f"{tag[-1]}-{tag[:-2]}"
        elif has_prefixes and tag in lowered:
            standard[tag] = tag[0].upper() + tag[1:]
    return standard


def usual_types(table: Table, uses: list[tuple[int, str]], keys: Reading) -> dict[str, str]:
    """For each spelling in `uses`, which are lines and types, the type that it means.

    As with classes, that is the one in `data.labels`, or else the commonest.
    """
    first_lines: dict[str, int] = {}
    for line, name in uses:
        first_lines.setdefault(name, line)
    if len(first_lines) > limits.LABELS:
        raise UserError(f"{table.source} has over {limits.LABELS:,} tags. Check data.label.")
    spellings = list(first_lines)
    numbers = {name: number for number, name in enumerate(spellings)}
    cells = LabelCells(
        table.source,
        [],
        [(name,) for name in spellings],
        np.array([numbers[name] for _, name in uses], np.int64),
        lambda value: table.place(first_lines[spellings[value]]),
    )
    known = types_of(keys.labels) if keys.labels else None
    vocabulary = Vocabulary(cells, cells.values, known)
    table.notes += [f"{table.source}: {note}" for note in vocabulary.notes()]
    usual = {}
    for name in spellings:
        index = vocabulary.find(name)
        usual[name] = tidy(name) if index is None else (known or vocabulary.labels)[index]
    for name in spellings:  # A full stop that was typed after a type makes no new one.
        if not known and name.endswith(".") and name[:-1] in usual:
            usual[name] = usual[name[:-1]]
    return usual
