"""Messages and progress bars. They go to stderr, and only from the chief rank."""

import contextlib
import io
import math
import sys
import threading
from collections.abc import Iterator

from tqdm import tqdm

from nlptrials.environment import is_chief

SECONDS_BETWEEN_LINES = 10.0
_hidden = frozenset[str]()  # Of "messages" and "progress".


def _speaks() -> bool:
    return "messages" not in _hidden and is_chief()


def say(*messages: str) -> None:
    if messages and _speaks():
        Progress.write("\n".join(messages), file=sys.stderr)  # Above any bar.


def warn(*messages: str) -> None:
    say(*(f"warning: {message}" for message in messages))


@contextlib.contextmanager
def _hiding(what: str) -> Iterator[None]:
    global _hidden
    before, _hidden = _hidden, _hidden | {what}
    try:
        yield
    finally:
        _hidden = before


def muted() -> contextlib.AbstractContextManager[None]:
    return _hiding("messages")


def without_progress() -> contextlib.AbstractContextManager[None]:
    """For the small parts of a job that has a bar of its own. Messages still show."""
    return _hiding("progress")


class Progress(tqdm):  # type: ignore[misc]
    """A tqdm that starts no thread and no semaphore."""

    monitor_interval, _lock = 0, threading.RLock()


class _Lines(io.TextIOBase):
    """Turns each redrawing of a bar into a line of its own, for a log."""

    def write(self, text: str) -> int:
        if text.strip():
            say(text.strip())
        return len(text)


def progress(title: str, total: int | None, unit: str, done: int = 0) -> Progress:
    """A bar on a terminal; elsewhere a plain line now and then. Use it in a `with` block."""
    is_shown = "progress" not in _hidden
    terminal = _speaks() and is_shown and sys.stderr.isatty()
    bar = "{bar:20} " if terminal and total else ""
    of_total, left = (f"/{total:,}", ", {remaining} left") if total else ("", "")
    layout = "{desc}: " + bar + "{n:,}" + of_total + "{unit}, {rate_noinv_fmt}" + left + "{postfix}"
    options = {"bar_format": layout, "unit": f" {unit}", "miniters": 1, "leave": False}
    if not terminal:
        wait = SECONDS_BETWEEN_LINES if is_shown else math.inf
        options |= {"file": _Lines(), "position": 0, "delay": wait, "mininterval": wait}
    return Progress(desc=title, total=total, initial=done, disable=False, **options)
