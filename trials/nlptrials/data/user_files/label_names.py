"""`data.label_names`: the labels, which a file may hold by name, as numbers from 0, or not yet."""

from collections.abc import Sequence

from nlptrials.config.data import Layout, Reading
from nlptrials.data.user_files.labelling import LabelCells, spelled
from nlptrials.errors import CannotOpen, UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import as_text, excerpt, tidy
from nlptrials.io.tables.opening import open_table

UNLABELLED = "-1"  # As the datasets library marks the rows of a test set.


def _lines(path: str) -> list[tuple[str, str]]:
    """Each label's name, and its description, which may be empty."""
    try:
        with open_table(path, Layout(format="lines"), Cache.open()) as table:
            parts = [f"{tidy(as_text(cells[0]))} ".partition(": ") for _, cells in table.rows()]
    except CannotOpen as error:
        hint = "The file of data.label_names has a name on each line. A list is written [a, b]."
        raise CannotOpen(f"{error} {hint}") from None
    return [(name.strip(), description.strip()) for name, _, description in parts]


def descriptions_of(keys: Reading) -> dict[str, str]:
    lines = _lines(keys.label_names) if isinstance(keys.label_names, str) else []
    return {spelled(name): description for name, description in lines if description}


def names_of(keys: Reading) -> list[str] | None:
    names = keys.label_names
    if isinstance(names, str):
        names = [name for name, _ in _lines(names)]
        if "" in names:  # It cannot be passed over, as a name's line may be its number.
            line = names.index("") + 1
            raise UserError(
                f"data.label_names: {keys.label_names}, line {line} has no name. Remove it."
            )
    if names is not None and (not all(names) or len(set(names)) < max(len(names), 2)):
        raise UserError(
            "data.label_names needs two or more names, none of them empty or repeated. Write a "
            "list, or name a file with one on each line, as `name` or `name: description`."
        )
    return names


def named(
    labels: list[str], names: Sequence[str] | None, cells: LabelCells, value: int
) -> list[str]:
    """The labels of one of the cells' values, with a name in place of each number."""
    if names is None:
        return labels
    found = []
    for label in map(spelled, labels):
        if label.isdecimal() and (len(label) > 9 or int(label) >= len(names)):
            raise UserError(
                f"{cells.place(value)}: label {excerpt(label)} has no name, as data.label_names "
                f"names 0 to {len(names) - 1}. Fix the row, or add the missing names."
            )
        if label != UNLABELLED:
            found.append(names[int(label)] if label.isdecimal() else label)
    return found
