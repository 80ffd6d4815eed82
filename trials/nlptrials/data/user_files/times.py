"""Reads a time column as numbers, so that rows can be split by time."""

import datetime
import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.user_files.labelling import LabelCells, is_missing
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import NUMBER, excerpt, tidy

A_NUMBER, ISO = "a number", "ISO 8601"
FORMATS = (
    *("%m.%Y", A_NUMBER, ISO),  # In this order, as 12.2023 is a month and not a number.
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%m/%Y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)


def read_times(cells: LabelCells, time_format: str | None) -> tuple[NDArray[np.float64], str]:
    """Each row's time as a number (minus infinity for an empty cell), and the format found."""
    texts = {at: tidy(cell) for at, (cell,) in enumerate(cells.values) if not is_missing(cell)}
    forms = [time_format] if time_format else FORMATS
    found, furthest = readings_of(list(texts.values()), forms)
    readings = {name: np.full(len(cells.values), -math.inf) for name in found}
    for name, times in found.items():
        readings[name][list(texts)] = times
    furthest = list(texts)[furthest] if texts else 0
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


def readings_of(
    texts: Sequence[str], forms: Sequence[str] = FORMATS
) -> tuple[dict[str, NDArray[np.float64]], int]:
    """The times by each format that reads all the texts, and the latest place where one failed."""
    readings, furthest = {}, 0
    for name in forms:
        times = []
        try:
            for text in texts:
                times.append(_parse(text, name))
        except (ValueError, OverflowError, re.error):
            furthest = max(furthest, len(times))
            continue
        readings[name] = np.array(times)
        if "/" not in name and "-%Y" not in name:  # Else day and month may be swapped.
            break
    return readings, furthest


def _parse(text: str, form: str) -> float:
    """A format that gives only the day also accepts any usual time of day after it."""
    if form == A_NUMBER:
        if not NUMBER.fullmatch(text):
            raise ValueError(text)
        return float(text.replace(",", "."))
    if form == ISO:
        moment = datetime.datetime.fromisoformat(text.removesuffix(" UTC"))
    else:
        if ":" in text and ":" not in form:
            seconds = ":%S" if text.count(":") == 2 else ""
            form += f" %I:%M{seconds} %p" if text.lower().endswith("m") else f" %H:%M{seconds}"
        moment = datetime.datetime.strptime(text, form)
    # Not the machine's zone, which would make the split depend on where it runs.
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
