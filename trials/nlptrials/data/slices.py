"""Divides rows by a column of their file, or by their length. Numbers and dates are binned."""

import dataclasses
import datetime
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.section import suggest
from nlptrials.data.examples import Examples, Ints, Schema
from nlptrials.data.user_files.labelling import is_missing
from nlptrials.data.user_files.times import readings_of
from nlptrials.errors import UserError
from nlptrials.io.scripts import split_words
from nlptrials.io.tables.cells import NUMBER, as_text, fold, fold_name, tidy

LENGTH = "length"  # In words, unless the file has a column of that name.
EMPTY, OTHER = "(empty)", "(all others)"
MOST_UNBINNED = 12  # Of distinct numbers or dates. A rating has fewer, and is not binned.
BINS = 5
MOST_PERIODS = 12
MOST_VALUES = 100  # The rarer ones share a slice.
UNITS = "$€£¥% "
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
PERIODS = ("%Y-%m-%d", "%G-W%V", "%Y-%m", "%Y-Q{quarter}", "%Y")  # The finest first.


@dataclasses.dataclass(frozen=True)
class Slice:
    value: str
    rows: Ints


class Slicer:
    """`gold` has each row's label, for slices by the label's own column. Spans have none."""

    def __init__(self, rows: Examples, schema: Schema, gold: Sequence[Any] | None) -> None:
        self.rows = rows
        cells = [] if rows.columns is None else list(map(json.loads, rows.columns.to_pylist()))
        self.other_columns = list(cells[0]) if cells else []
        self._cells = {name: [row.get(name) for row in cells] for name in self.other_columns}
        label = schema.columns.get("label")
        label = label if isinstance(label, str) else "label"
        self._of_classes = None  # Their names may be numbers, which are no amounts to bin.
        if gold is not None and label not in self._cells:
            self._cells[label] = list(gold)
            self._of_classes = label if schema.labels else None

    def find(self, columns: Iterable[str], key: str = "The column") -> list[str]:
        """The columns as the file spells them. `key` is the setting that named them."""
        names, found = list(dict.fromkeys([*self._cells, LENGTH])), []
        for column in columns:
            alike = [name for name in names if fold_name(name) == fold_name(column)]
            if not alike:
                raise UserError(
                    f"{key} is {column!r}, and the scored rows have no such column. "
                    + suggest(column, names)
                )
            found.append(column if column in alike else alike[0])
        return list(dict.fromkeys(found))

    def slices(self, column: str) -> list[Slice]:
        if column in self._cells:
            cells = [_text_of(cell) for cell in self._cells[column]]
            return _by_cell(cells, may_bin=column != self._of_classes)
        lengths = [sum(len(split_words(text)) for text in row) for row in self.rows.each()]
        return _grouped(f"{name} words" for name in _number_bins(np.array(lengths, float)))


def _text_of(cell: Any) -> str:
    text = ", ".join(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)
    return "" if is_missing(text) else tidy(text)


def _by_cell(cells: Sequence[str], may_bin: bool) -> list[Slice]:
    """Cells with no digit, such as N/A, are values of their own beside any bins."""
    numeric = [cell for cell in cells if may_bin and any(map(str.isdecimal, cell))]
    bins = dict(zip(numeric, _binned(numeric) or numeric, strict=True))
    names = _commonest([bins.get(cell, cell) for cell in cells if cell])
    return _grouped(next(names) if cell else EMPTY for cell in cells)


def _binned(cells: Sequence[str]) -> list[str] | None:
    """Each cell's bin, if they are many numbers or many dates."""
    distinct = list(dict.fromkeys(cells))
    if len(distinct) <= MOST_UNBINNED:
        return None
    numbers = _as_numbers(cells)
    if numbers is not None:
        return _number_bins(numbers)
    readings, _ = readings_of(distinct)
    if len(readings) != 1:  # With two, the day or the month could come first.
        return None
    (times,) = readings.values()
    period_of = dict(zip(distinct, _periods(times), strict=True))
    return [period_of[cell] for cell in cells]


def _as_numbers(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """A comma separates thousands if every one can. Otherwise it is a decimal mark."""
    cells = [cell.strip(UNITS) for cell in cells]
    has_thousands = all(THOUSANDS.fullmatch(cell) for cell in cells if "," in cell)
    plain = [cell.replace(",", "" if has_thousands else ".") for cell in cells]
    if not all(map(NUMBER.fullmatch, plain)):
        return None
    numbers = np.array(list(map(float, plain)))
    return numbers if np.isfinite(numbers).all() else None


def _number_bins(numbers: NDArray[np.float64]) -> list[str]:
    """About as many rows in each. A bin is named by its least and its greatest number."""
    edges = np.quantile(numbers, np.arange(1, BINS) / BINS, method="lower")
    # A number that fills a bin by itself gets one, as a cap or a default often does.
    common = [edge for edge in edges if np.mean(numbers == edge) >= 1 / BINS]
    edges = np.sort(np.concatenate([edges, np.nextafter(common, -np.inf)]))
    bins, names = np.searchsorted(edges, numbers), {}
    for each in np.unique(bins).tolist():
        own = numbers[bins == each]
        ends = dict.fromkeys(f"{end:.15g}" for end in (own.min(), own.max()))
        names[each] = " to ".join(ends)
    return [names[each] for each in bins.tolist()]


def _periods(times: NDArray[np.float64]) -> list[str]:
    """Days, weeks, months, quarters or years: the finest of which there are not too many."""
    first = datetime.date(1970, 1, 1).toordinal()
    days = (first + times // 86_400).clip(1, datetime.date.max.toordinal()).astype(int).tolist()
    dates = {day: datetime.date.fromordinal(day) for day in set(days)}
    for form in PERIODS:
        names = {
            day: date.strftime(form.format(quarter=(date.month + 2) // 3))
            for day, date in dates.items()
        }
        if len(set(names.values())) <= MOST_PERIODS:
            break
    return [names[day] for day in days]


def _commonest(cells: Sequence[str]) -> Iterator[str]:
    """Cells that differ only in case are one value, in its commonest spelling."""
    counts = Counter(cells)
    folded = {cell: fold(cell) for cell in counts}
    spelling: dict[str, str] = {}
    for cell, _ in counts.most_common():
        spelling.setdefault(folded[cell], cell)
    values = Counter(folded[cell] for cell in cells)
    kept = {value for value, _ in values.most_common(MOST_VALUES)}
    return (spelling[folded[cell]] if folded[cell] in kept else OTHER for cell in cells)


def _grouped(values: Iterable[str]) -> list[Slice]:
    rows: dict[str, list[int]] = {}
    for row, value in enumerate(values):
        rows.setdefault(value, []).append(row)
    return [Slice(value, np.array(own)) for value, own in rows.items()]
