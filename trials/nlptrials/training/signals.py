"""Turns Ctrl-C and SIGTERM into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def catching_signals(then: Callable[[], None] = lambda: None) -> Iterator[list[int]]:
    """Yield the signals caught. A second Ctrl-C interrupts at once, as Python's would."""
    caught: list[int] = []

    def handler(number: int, _: object) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)
        then()

    numbers = (signal.SIGINT, signal.SIGTERM)
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield caught
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)
