"""A number for each row, with a decimal point or a decimal comma."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.labelling import ERRORS, PLACEHOLDERS, LabelCells, Labelled, spelled
from nlptrials.errors import UserError
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import NUMBER, excerpt, fold

MOST_NUMBERED_CLASSES = 20
STRATA = 10
LARGEST = float(np.finfo(np.float32).max)
_MISSING = ERRORS | PLACEHOLDERS | {"", "none"}
_OF_CLASSES = {"id", "code", "class", "category", "intent", "topic", "type"}
_OF_AMOUNTS = {*names.SCORE, "price", "cost", "amount", "count", "age", "year", "salary", "minutes"}
_MARKS = {"point": ".", "comma": ","}
_GROUPED = {
    "point": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    "comma": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}


def _plain(cell: str) -> str:
    return (cell.strip().lower() if cell.isascii() else fold(cell)).replace("\u2212", "-")


def _number(text: str, decimal: str) -> float | None:
    mark = _MARKS[decimal]
    if NUMBER.fullmatch(text) and ",."[mark == ","] not in text:
        return float(text.replace(mark, "."))
    if _GROUPED[decimal].fullmatch(text):
        return float(re.sub(rf"[^-+\d{mark}]", "", text).replace(mark, "."))
    return None


def recognises(cells: LabelCells, keys: Reading) -> bool:
    """Fractions, or many whole numbers that do not simply count classes from 0 or 1."""
    if (keys.labels, keys.label_names, keys.positive_label) != (None, None, None):
        return False
    if len(cells.columns) > 1:
        return False
    texts = [text for (cell,) in cells.values[:20_000] if (text := _plain(cell)) not in _MISSING]
    # Scores with a unit are still scores. `read` then refuses the unit, and names the line.
    bare = [text.strip("%$€£ ") for text in texts]
    numbers = {t for t in map(spelled, bare) if any(_number(t, d) is not None for d in _MARKS)}
    has_codes = any(re.match(r"0\d", number) for number in numbers)  # Such as 007.
    if has_codes or len(numbers) < 0.7 * len(set(map(spelled, bare))):
        return False
    if not all(re.fullmatch(r"[-+]?\d{1,18}", number) for number in numbers):
        return True
    whole = sorted(map(int, numbers))
    if len(whole) <= MOST_NUMBERED_CLASSES:
        return False
    counts_classes = whole[0] in (-1, 0, 1) and len(whole) > 0.9 * whole[-1] and whole[-1] != 100
    if len(whole) * 2 > len(cells.codes):
        return True
    return not counts_classes and _OF_CLASSES.isdisjoint(_name_words(cells)[-1:])


def _name_words(cells: LabelCells) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.columns[0]).lower())


def _refuse_likely_ids(numbers: list[float | None], cells: LabelCells) -> None:
    """Scattered whole numbers that all repeat may be ids, unless their column names an amount."""
    distinct = {number for number in numbers if number is not None}
    whole = sorted(int(number) for number in distinct if number.is_integer())
    if len(whole) < len(distinct) or len(whole) <= MOST_NUMBERED_CLASSES:
        return
    step = math.gcd(*(number - whole[0] for number in whole))
    scattered = (whole[-1] - whole[0]) / step > 5 * len(whole)
    all_repeat = (np.bincount(cells.codes) == 1).mean() < 0.1
    if not (scattered and all_repeat and _OF_AMOUNTS.isdisjoint(_name_words(cells))):
        return
    raise UserError(
        f"{cells.source}: column {cells.columns[0]} repeats {len(whole):,} scattered whole "
        "numbers, which could be ids or amounts. Set data.kind to classification or to regression."
    )


def read(cells: LabelCells, keys: Reading) -> Labelled:
    texts = list(map(_plain, cells.only_column("regression")))
    decimal = keys.decimal or _decimal(texts, cells)
    numbers = []
    for value, text in enumerate(texts):
        number = None if text in _MISSING else _number(text, decimal)
        if text not in _MISSING and (number is None or abs(number) > LARGEST):
            raise UserError(
                f"{cells.place(value)}: {excerpt(cells.values[value][0])} is not a finite number "
                f"with a decimal {decimal}. Correct the cell, or set data.decimal; or set "
                "data.kind to classification."
            )
        numbers.append(number)
    targets = np.array([number or 0.0 for number in numbers], np.float32)
    notes = []
    if decimal == "comma" and keys.decimal != "comma":
        notes.append("scores have a decimal comma (data.decimal)")
    if not keys.kind:
        _refuse_likely_ids(numbers, cells)
    return Labelled([], targets, numbers, notes=notes)


def _decimal(texts: list[str], cells: LabelCells) -> str:
    """The mark of the first number that can be read only one way."""
    doubtful = None
    # Beside 950, 1.250 may be 1,250. Beside 4, it is hardly 1,250.
    hundreds = any(re.fullmatch(r"[-+]?[1-9]\d\d", text) for text in texts)
    for value, text in enumerate(texts):
        if "," in text or "." in text:
            readings = [decimal for decimal in _MARKS if _number(text, decimal) is not None]
            if len(readings) == 1:
                return readings[0]
            if readings and doubtful is None and ("," in text or hundreds):
                doubtful = value
    if doubtful is not None:
        mark = "comma" if "," in texts[doubtful] else "point"
        raise UserError(
            f"{cells.place(doubtful)}: in {texts[doubtful]}, the {mark} could mark decimals or "
            "thousands. Set data.decimal to comma or to point."
        )
    return "point"


def classes(targets: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Quantile bands of the scores, so that each split gets low and high ones."""
    bands = max(1, min(STRATA, len(targets) // 10))
    edges = np.quantile(targets, np.arange(1, bands) / bands)
    return np.arange(len(targets)), np.searchsorted(edges, targets)


READER = LabelReader(classes, lambda targets: "pearson", read, recognises)
