"""Messages and progress bars. They go to stderr, and only from the chief rank."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

SECONDS_BETWEEN_LINES = 10.0
_muted = False


def _speaks() -> bool:
    return not _muted and os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if _speaks():
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextlib.contextmanager
def muted() -> Iterator[None]:
    global _muted
    before, _muted = _muted, True
    try:
        yield
    finally:
        _muted = before


class Progress:
    """Counts work done, and shows its rate and the time left."""

    def __init__(self, total: int | None, unit: str, done: int) -> None:
        self.total, self.unit, self.done = total, unit, done
        self.note = ""
        self.show: Callable[[], None] = lambda: None
        self._first, self._start = done, time.monotonic()

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        self.show()

    def status(self) -> str:
        rate = (self.done - self._first) / max(time.monotonic() - self._start, 1e-9)
        count = f"{self.done:,}" if self.total is None else f"{self.done:,}/{self.total:,}"
        parts = [f"{count} {self.unit}", f"{rate:,.{2 if rate < 100 else 0}f} {self.unit}/s"]
        if self.total is not None and rate:
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return ", ".join([*parts, self.note] if self.note else parts)


@contextlib.contextmanager
def progress(title: str, total: int | None, unit: str, done: int = 0) -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a plain line now and then. Quick work shows nothing."""
    counter = Progress(total, unit, done)
    with contextlib.ExitStack() as stack:
        if _speaks() and sys.stderr.isatty():
            counter.show = stack.enter_context(_bar(title, counter))
        else:
            counter.show = _lines(title, counter)
        yield counter


def _lines(title: str, counter: Progress) -> Callable[[], None]:
    last = time.monotonic()

    def show() -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{title}: {counter.status()}")

    return show


@contextlib.contextmanager
def _bar(title: str, counter: Progress) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bars

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[status]}", markup=False),
    )
    terminal = Console(file=sys.stderr)
    with Bars(*columns, console=terminal, transient=True, redirect_stdout=False) as bars:
        bar = bars.add_task(title, total=counter.total, completed=counter.done, status="")
        yield lambda: bars.update(bar, completed=counter.done, status=counter.status())
