"""A stand-in for a full disk."""

import contextlib
import resource


@contextlib.contextmanager
def no_file_over(size):
    """The system refuses the write, as on a full disk. Python ignores the signal for it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
