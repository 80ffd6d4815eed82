"""Finds the labels in a file that may have none yet, and has other columns that could look so."""

import re

from nlptrials.config.data import DataConfig
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.labelling import is_missing, spelled
from nlptrials.errors import UserError
from nlptrials.io.tables import names as usual
from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.own_sheets import labeller_columns
from nlptrials.io.tables.table import Table

PLAINEST = ("label", "labels")
_OF_A_MODEL = re.compile(r"(suggested|prediction)\d*")  # As `audit` and `predict` add them.


def label_columns(table: Table, data: DataConfig, names: list[str]) -> list[int]:
    """Those that `data.label` names, or else the likeliest. Empty if there are none."""
    if data.label is False and labeller_columns(table) is None:
        # The file may have gained its labels since `init`, or lost a sheet's other columns.
        profiles = columns.profiles(table, _given_texts(table, data))
        return [c.at for c in profiles if c.name in PLAINEST and _holds_names(c, names)][:1]
    if data.names_no_label:
        return plain_label_columns(table, data, names) or _numbered_columns(table, data, names)
    return [columns.find(table, column, "label") for column in columns.flattened(data.label)]


def plain_label_columns(table: Table, data: DataConfig, names: list[str]) -> list[int]:
    """Those whose names or cells leave no doubt."""
    added = list(labeller_columns(table) or ())
    profiles = columns.profiles(table, [*_given_texts(table, data), *added])
    profiles = [column for column in profiles if not _OF_A_MODEL.fullmatch(column.name)]
    holding = [column for column in profiles if _holds_names(column, names)]

    def has_likely_name(column: columns.Profile) -> bool:
        return column.name in (*usual.LABEL, *usual.CATEGORY) or "label" in column.name

    found = [column.at for column in profiles if column.name in PLAINEST]
    found += [column.at for column in holding if has_likely_name(column)]
    found += [column.at for column in holding]
    found += [c.at for c in profiles if has_likely_name(c) and holds_numbers(table, c.at)]
    if added:
        found.append(added[0] - 1)
    known = _folded(names)
    flags = [column.at for column in profiles if fold(table.names[column.at]) in known]
    return found[:1] or (flags if len(flags) > 1 else [])


def _folded(names: list[str]) -> set[str]:
    return {fold(spelled(name)) for name in names if not name.isdecimal()}


def _holds_names(column: columns.Profile, names: list[str]) -> bool:
    known = _folded(names)
    firsts = [re.split(r'[|;"]', cell.lstrip('["'))[0] for cell in column.cells]
    return sum(fold(first) in known for first in firsts) * 2 > len(firsts)


def _numbered_columns(table: Table, data: DataConfig, names: list[str]) -> list[int]:
    """The usual guess, if it holds numbers that the names can stand for."""
    try:
        texts = _given_texts(table, data)
        texts = texts or [at for part in columns.guess_texts(table, [], None) for at in part]
        guessed = columns.guess_label(table, texts)
    except UserError:
        return []
    cells = " ".join(spelled(row[at]) for row in table.sample for at in guessed)
    numbers = set(re.findall(r"-?\d+", cells)) - {"-1"}
    fits = numbers <= set(map(str, range(len(names))))
    return guessed if fits and all(holds_numbers(table, at) for at in guessed) else []


def _given_texts(table: Table, data: DataConfig) -> list[int]:
    return [columns.find(table, key, "text") for key in columns.flattened(data.text)]


def holds_numbers(table: Table, at: int) -> bool:
    cells = [row[at] for row in table.sample if not is_missing(row[at])]
    return bool(cells) and not any(re.search(r"[^\W\d]", spelled(cell)) for cell in cells)


def holds_only(table: Table, at: int, names: list[str]) -> bool:
    """Whether each label in a column is one of the names, as it is written."""
    cells = {as_text(cells[at]) for _, cells in table.rows()}
    found = {part for cell in cells for part in re.split(r'[|;,\[\]"]', spelled(cell))}
    return all(is_missing(part) or part.strip() in names for part in found)
