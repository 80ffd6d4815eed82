"""Turns cells into text, normalises text for comparison, and quotes it in messages."""

import datetime
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nlptrials.io.normal_forms import normalized

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T]\d.*)?|\d{1,2}[ -]\w{3,9}[ -]\d{2,4}")
_INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# JSON allows these line breaks inside a string, but many readers of lines do not.
_BREAKS = {ord(c): f"\\u{ord(c):04x}" for c in "\x85\u2028\u2029"}


def as_text(value: Any) -> str:
    """Lists and maps become JSON, and a missing value the empty text."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, datetime.datetime) and value.timetz() == datetime.time():
        return str(value.date())
    return str(value)


def json_line(record: dict[str, Any], only_ascii: bool = True) -> str:
    """Cells of any type, as one line of JSON."""
    try:
        line = json.dumps(record, ensure_ascii=only_ascii, allow_nan=False, default=as_text)
    except ValueError:  # JSON has no NaN.
        plain = json.loads(json.dumps(record, default=as_text), parse_constant=lambda _: None)
        line = json.dumps(plain, ensure_ascii=only_ascii)
    return line if line.isascii() else line.translate(_BREAKS)


def tidy(text: str) -> str:
    """In NFC, with single spaces and without invisible characters."""
    return " ".join(normalized("NFC", text).translate(_INVISIBLE).split())


def fold(text: str) -> str:
    """A key for comparing texts that ignores case, spacing and Unicode form."""
    return tidy(normalized("NFKC", text)).casefold()


def fold_name(name: str) -> str:
    return re.sub(r"[ _-]", "", fold(name))


def unused_names(names: Iterable[str], taken: Iterable[str] = ()) -> Iterator[str]:
    """Each name, with a number after it if it is taken or came earlier."""
    used = set(map(fold, taken))
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    for name in names:
        candidate = name
        while fold(candidate) in used:
            candidate = f"{name}_{next(numbers[name])}"
        used.add(fold(candidate))
        yield candidate


def is_blank(cells: list[Any]) -> bool:
    # Ctrl-Z ends files from DOS programs.
    return not any(as_text(cell).strip(" \t\r\n\0\x1a\u00a0\u3000\ufeff") for cell in cells)


def excerpt(text: str, length: int = 60) -> str:
    """A user's text, safe to put in a message."""
    return repr(text if len(text) <= length else text[:length] + "...")


def listing(names: Any, most: int = 12) -> str:
    shown = [name if name.isprintable() and 0 < len(name) < 60 else excerpt(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
