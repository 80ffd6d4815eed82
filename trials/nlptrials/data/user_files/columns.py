"""Finds the text and label columns: those that the config names, or else the likeliest."""

import contextlib
import dataclasses
import re
import shlex
import statistics
from collections.abc import Iterator
from typing import Any

from nlptrials.config.data import Column
from nlptrials.data.user_files.labelling import flag, spelled
from nlptrials.errors import UserError
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import DATE, NUMBER, fold, fold_name, listing, tidy
from nlptrials.io.tables.table import SAMPLE_ROWS, Table

Texts = list[list[int]]  # For each text of a row, the columns that are joined to make it.

SENTENCE = 30  # Characters. A phrase that repeats is a category if shorter, and else a premise.
_NO_NAME = re.compile(r"\s*|Unnamed: \d+")  # The second is how pandas saves the first.


def flattened(key: Any) -> Iterator[Column]:
    if isinstance(key, list | tuple):
        for part in key:
            yield from flattened(part)
    elif key is not None and key is not False:
        yield key


def wanted_names(*keys: Any) -> frozenset[str]:
    named = (column for column in flattened(keys) if isinstance(column, str))
    return frozenset(fold_name(column) for column in named if not column.isdecimal())


def find(table: Table, column: Column, key: str) -> int:
    found: list[int] = []
    if isinstance(column, str):
        for spelling in (str, fold, fold_name):
            found = found or [
                at
                for at, name in enumerate(table.names)
                if name and spelling(name) == spelling(column)
            ]
    if not found and str(column).isdecimal() and int(column) < len(table.names):
        found = [int(column)]
    if len(found) > 1:
        raise UserError(
            f"{table.source} has {len(found)} columns named {column!r}. Set data.{key} to the "
            f"position of one: {listing(map(str, found))}."
        )
    if not found:
        raise UserError(f"{table.source} has no column {column!r}. {_choices(table, key)}")
    return found[0]


def find_texts(table: Table, key: Any) -> Texts:
    parts = key if isinstance(key, list | tuple) else [key]
    return [[find(table, column, "text") for column in flattened(part)] for part in parts]


def key_of(table: Table, columns: Texts | list[int]) -> Any:
    """The value of `data.text` or `data.label` that names these columns."""

    def name(part: int | list[int]) -> Any:
        if isinstance(part, list):
            return [name(at) for at in part] if len(part) > 1 else name(part[0])
        own = tidy(table.names[part])
        return own if own and list(map(fold, table.names)).count(fold(own)) == 1 else part

    parts = [name(part) for part in columns]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], list) else parts


def _choices(table: Table, key: str, among: list[int] | None = None) -> str:
    columns = [str(key_of(table, [at])) for at in among or range(len(table.names))]
    unnamed = (
        "" if any(table.names) else " No header was found (data.header), so columns go by position."
    )
    return f"Set data.{key} to one of: {listing(columns, 20)}.{unnamed}"


@dataclasses.dataclass(frozen=True)
class Profile:
    """What the first rows show of a column."""

    at: int
    name: str
    cells: list[str]  # Those that are not empty.
    values: frozenset[str]
    length: float  # In characters. 0 for numbers, dates and links.
    is_prose: bool

    @classmethod
    def of(cls, table: Table, at: int) -> "Profile":
        cells = [cell for row in table.sample if (cell := row[at][:2000].strip())]
        values = frozenset(map(str.casefold, cells))
        words = [
            cell
            for cell in cells[:200]
            if not (NUMBER.fullmatch(cell) or DATE.fullmatch(cell) or cell.startswith("http"))
        ]
        length = statistics.fmean(map(len, words)) if len(words) * 2 > len(cells[:200]) else 0
        # Chinese, Japanese and Thai put no spaces between words.
        phrases = sum(cell.count(" ") > 1 or max(cell) > "\u0e00" for cell in words)
        lists = all(cell.startswith("[") and cell.endswith("]") for cell in cells)
        is_prose = length > 5 and phrases * 3 > len(words) and not lists
        return cls(at, fold_name(table.names[at]), cells, values, length, is_prose)

    @property
    def repeats(self) -> bool:
        distinct, cells = len(self.values), len(self.cells)
        return distinct <= 0.7 * cells or distinct < min(4, cells)

    @property
    def holds_flags(self) -> bool:
        """Whether it is a 0/1 column. A few stray words count too, to be refused later by line."""
        odd = [cell for cell in self.cells if flag(cell) is None]
        return len(odd) * 5 < len(self.cells) and not any(map(NUMBER.fullmatch, odd))

    @property
    def holds_fractions(self) -> bool:
        return any(NUMBER.fullmatch(cell) and not spelled(cell).isdecimal() for cell in self.cells)


def profiles(table: Table, taken: list[int]) -> list[Profile]:
    return [Profile.of(table, at) for at in range(len(table.names)) if at not in taken]


def spilled_columns(table: Table) -> list[int]:
    """Almost empty columns with no name, which hold the ends of texts that a separator split."""
    unnamed = (at for at, name in enumerate(table.names) if _NO_NAME.fullmatch(name))
    filled = {at: sum(bool(row[at].strip()) for row in table.sample) for at in unnamed}
    return [at for at, count in filled.items() if count * 5 <= len(table.sample)]


def guess_texts(table: Table, taken: list[int], pairs: bool | None) -> Texts:
    """The likeliest text columns. `pairs` is None if the rows may hold one text or two."""
    columns = profiles(table, taken + spilled_columns(table)) or profiles(table, taken)
    named = {
        c.name: find(table, table.names[c.at], "text")
        for c in columns
        if c.name in names.OF_TEXT and (c.length or not c.cells or c.name == "text")
    }
    for first, second in names.PAIRS if pairs is not False else ():
        if first in named and second in named:
            return [[named[first]], [named[second]]]
    prose = [column for column in columns if column.is_prose]
    prose = [column for column in prose if not column.repeats] or prose
    if pairs:
        if len(prose) == 2:
            return [[column.at] for column in prose]
        raise UserError(
            f"The model reads pairs, and {table.source} does not show which two columns they are. "
            "Set data.text=[FIRST,SECOND]."
        )
    longest = max((column.length for column in prose), default=0)
    # A flag called `question` is not the text, if there is a real text beside it.
    real = {c.name for c in columns if c.name == "text" or c.length * 4 >= longest}
    if body := next((name for name in names.TEXT if name in named and name in real), None):
        headings = [named[name] for name in names.HEADINGS if name in named]
        varied = {c.at for c in columns if not c.repeats}
        joins = headings and headings[0] in varied and body not in names.QUESTION
        return [[headings[0], named[body]] if joins else [named[body]]]
    worded = prose or [column for column in columns if column.length and not column.repeats]
    worded = worded or [column for column in columns if column.length] or columns
    best = max((column.length for column in worded), default=0)
    close = [column.at for column in worded if column.length * 2 >= best]
    if len(close) != 1:
        raise UserError(
            f"{table.source}: cannot tell which column is the text. "
            f"{_choices(table, 'text', close)} Write [a, b] for pairs, or [[a, b]] to join two. "
            "Or give init --text a --text b, with --pair or --join."
        )
    return [close]


def describe_texts(table: Table, texts: Texts, taken: list[int]) -> list[str]:
    """What a guess did with each column that holds text, and how to ask for another reading."""
    used = [at for part in texts for at in part]
    named = [key_of(table, [at]) for at in used]
    if len(used) > 1:
        notes = [two_readings(named, is_pair=len(texts) == 2)]
    else:
        notes = [f"the text is column {named[0]!r} (data.text)"]
    for column in profiles(table, [*taken, *used, *spilled_columns(table)]):
        is_heading = column.name in names.OF_HEADINGS and column.length
        if is_heading or (column.is_prose and (column.length >= SENTENCE or not column.repeats)):
            flags = _flags([key_of(table, [at]) for at in sorted([column.at, *used])])
            advice = f"both as one text, give init {flags} --join, or for a pair --pair"
            if len(used) > 1:
                advice = f"all three as one text, give init {flags} --join"
            notes.append(
                f"column {key_of(table, [column.at])!r} holds text too, and is left out. To read "
                f"{advice} (data.text)"
            )
    return notes


def two_readings(named: list[Column], is_pair: bool) -> str:
    one, other = map(repr, named)
    if is_pair:
        return (
            f"columns {one} and {other} are a pair, whose label is about how the two relate. To "
            f"read them as one text, give init {_flags(named)} --join (data.text)"
        )
    return (
        f"columns {one} and {other} are joined into one text. To read them as a pair, give init "
        f"{_flags(named)} --pair (data.text)"
    )


def _flags(named: list[Column]) -> str:
    return " ".join(f"--text {shlex.quote(str(name))}" for name in named)


def guess_label(table: Table, taken: list[int]) -> list[int]:
    if stated := [at for at in table.label_columns if at not in taken]:
        if len(stated) == 1:
            return stated
        taken = [at for at in range(len(table.names)) if at not in stated]
    if spilled := spilled_columns(table):
        # Where nothing else could be the label, few rows may have been labelled so far.
        with contextlib.suppress(UserError):
            return _likeliest_label(table, taken + spilled)
    return _likeliest_label(table, taken)


def _likeliest_label(table: Table, taken: list[int]) -> list[int]:
    every = profiles(table, taken)
    columns = [column for column in every if column.name not in names.NEITHER]

    def named(candidates: tuple[str, ...], among: list[Profile]) -> list[int]:
        return [c.at for name in candidates for c in among if c.name == name]

    if plain := named(names.LABEL, columns):
        return [find(table, table.names[plain[0]], "label")]
    flags = [column for column in every if column.holds_flags and column.name not in names.OF_ROWS]
    if sum(any(map(flag, column.values)) for column in flags) < 2:
        flags = []
    others = [column for column in columns if column not in flags]
    # In a file that is sorted by label, the first rows may all have the same one.
    fewest = 2 if len(table.sample) < SAMPLE_ROWS else 1
    varied = [c for c in others if len(c.values) >= fewest]
    likely = [c.at for c in varied if c.repeats and not DATE.fullmatch(c.cells[0])]
    found = named(names.CATEGORY, others)
    if flags and not found:
        if not likely:
            if empty := [table.names[c.at] for c in others if c.name and not c.cells]:
                table.notes.append(
                    f"{table.source}: these start empty, so are not taken for labels: "
                    f"{listing(empty)} (data.label)"
                )
            return [column.at for column in flags]
        several = listing(str(key_of(table, [column.at])) for column in flags)
        raise UserError(
            f"{table.source}: cannot tell where the labels are. {_choices(table, 'label', likely)} "
            f"For several labels a row, set it to [{several}]."
        )
    # Values that never repeat are ids, unless they are fractions or there are hardly any.
    scores = [c.at for c in varied if len(c.cells) < 6 or c.holds_fractions]
    alone = [c.at for c in others if len(c.values) == 1]
    found = found or named(names.SCORE, others) or likely or scores or alone
    if len(found) == 1:
        return found
    if found:
        raise UserError(
            f"{table.source}: cannot tell which column is the label. "
            + _choices(table, "label", found)
        )
    raise UserError(
        f"{table.source} has no column that looks like labels. Add one, check data.separator, or "
        "start from a list of the labels: init --label-names FILE. " + _choices(table, "label")
    )
