"""Spares a process of our own most of Python's walks over the million objects that imports make."""

import gc

COLLECTIONS_TO_A_FULL_ONE = 500  # At Python's 10, full ones are a fifth of the time of our imports.


def collect_less_often() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], COLLECTIONS_TO_A_FULL_ONE)


def skip_collecting_at_exit() -> None:
    """It saves a second. A file that is still open may then never be flushed."""
    gc.freeze()
