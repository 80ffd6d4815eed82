"""The errors that callers can tell apart."""


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the fix. Exit code 2."""


class CannotOpen(UserError):
    """A path names no file that can be read."""


class DiskFull(OSError):
    """There is no room for a file, which the message names. Exit code 1."""

    def __str__(self) -> str:
        return str(self.strerror)


class RunFailed(RuntimeError):
    """A run ended early for a reason that its message explains in full. Exit code 1."""


class CheckpointNotWritten(RunFailed, OSError):
    """The fault is the disk's, so a search stops, and does not go on without that trial."""


class Diverged(RunFailed):
    """The loss stopped being finite. The best model so far is kept."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it had saved a checkpoint. Exit code 128 + signal."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def first_line(error: BaseException) -> str:
    """A library's reason, without the advice or the trace that it puts below."""
    return str(error).strip().partition("\n")[0]
