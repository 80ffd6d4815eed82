"""Reads `--time-limit`."""

import datetime
import math
import re

from nlptrials.errors import UserError

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?) ?([dhms]) ?")

Duration = str | float | datetime.timedelta


def seconds_in(duration: Duration) -> float:
    """A number is seconds. Text needs units, as a bare one is minutes to Slurm."""
    seconds = 0.0
    if isinstance(duration, datetime.timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, int | float):
        seconds = duration
    elif isinstance(duration, str) and not _PART.sub("", duration.lower()):
        seconds = sum(float(count) * UNITS[unit] for count, unit in _PART.findall(duration.lower()))
    if not 0 < seconds < math.inf:
        raise UserError(
            f"--time-limit is {duration}. Give a length with its unit: 90s, 20m, 2h, 1h30m or 1d."
        )
    return seconds


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    if seconds < 90 * 60:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} h"
