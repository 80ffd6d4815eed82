"""Puts the cells of a time column in order."""

import datetime
import functools
import math
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.user_files.labelling import LabelCells, is_missing
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import NUMBER, excerpt, tidy

DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%m/%Y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)

Parser = Callable[[str], float]


def read_times(cells: LabelCells, time_format: str | None) -> tuple[NDArray[np.float64], str]:
    """A number for each row, larger for later, and the format. No time is minus infinity."""
    texts = {at: tidy(cell) for at, (cell,) in enumerate(cells.values) if not is_missing(cell)}
    parsers: dict[str, Parser] = {"%m.%Y": functools.partial(_formatted, "%m.%Y")}  # Not 12.2023.
    parsers |= {"a number": _number, "ISO 8601": _iso}
    parsers |= {day: functools.partial(_formatted, day) for day in DAYS}
    if time_format:
        parsers = {time_format: functools.partial(_formatted, time_format)}
    readings, furthest = {}, min(texts, default=0)
    for name, parse in parsers.items():
        times = np.full(len(cells.values), -math.inf)
        for value, text in texts.items():
            try:
                times[value] = parse(text)
            except (ValueError, OverflowError, re.error):
                furthest = max(furthest, value)
                break
        else:
            readings[name] = times
            if "/" not in name and "-%Y" not in name:  # Only these have a rival reading.
                break
    if not readings or not texts:
        raise UserError(
            f"{cells.place(furthest)}: cannot read {excerpt(cells.values[furthest][0])} as a time "
            "like the others. Correct the cell, or set data.time_format, such as '%d/%m/%Y'."
        )
    first, *rivals = readings.values()
    if any((np.argsort(first) != np.argsort(rival)).any() for rival in rivals):
        value = int(np.argmax(first != rivals[0]))
        raise UserError(
            f"{cells.place(value)}: in {excerpt(texts[value])}, the day or the month could come "
            f"first. Set data.time_format to {' or '.join(map(repr, readings))}."
        )
    return first[cells.codes], next(iter(readings))


def _number(text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise ValueError(text)
    return float(text.replace(",", "."))


def _seconds(moment: datetime.datetime) -> float:
    # Not the machine's zone, which would make the split depend on where it runs.
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _iso(text: str) -> float:
    return _seconds(datetime.datetime.fromisoformat(text.removesuffix(" UTC")))


def _formatted(form: str, text: str) -> float:
    """A form that gives only the day takes any usual time of day after it."""
    if ":" in text and ":" not in form:
        seconds = ":%S" if text.count(":") == 2 else ""
        form += f" %I:%M{seconds} %p" if text.lower().endswith("m") else f" %H:%M{seconds}"
    return _seconds(datetime.datetime.strptime(text, form))
