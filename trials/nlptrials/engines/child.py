"""Makes one call in a new Python process, which never outlives its parent."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import NoReturn

from nlptrials import garbage
from nlptrials.errors import Interrupted, RunFailed, UserError

RAISED = 3  # The exit code of a child that has left an error for its parent.


class Child:
    """It starts with `python -m`: multiprocessing would run the user's script again."""

    def __init__(
        self, work: Callable[[], object], threads: int, variables: Mapping[str, str] | None = None
    ) -> None:
        # A file with no name: nobody else can write to it, and a kill leaves nothing behind.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        pickle.dump(work, self._file)
        ours = {
            "OMP_NUM_THREADS": str(threads),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self._file.fileno())],
            env={**os.environ, **ours, **(variables or {})},
            pass_fds=[self._file.fileno()],
            stdin=subprocess.PIPE,  # It closes when we die, however we die.
            start_new_session=True,  # Ctrl-C comes to us alone, and we pass it on once.
        )

    def failure(self) -> tuple[float, BaseException] | None:
        """When the call raised, and what. None if it returned, or if the process was killed."""
        if self.process.returncode != RAISED:
            return None
        self._file.seek(0)
        raised: tuple[float, BaseException] = pickle.load(self._file)
        return raised

    def death(self) -> str:
        """How the process ended, in words."""
        code = self.process.returncode
        return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._file.close()


def _exit_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _serve(descriptor: int) -> NoReturn:
    garbage.collect_less_often()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    code = 0
    with open(descriptor, "r+b", buffering=0) as file:
        try:
            file.seek(0)
            pickle.load(file)()
        except BaseException as error:
            known = isinstance(error, UserError | RunFailed | Interrupted | OSError)
            sent = error if known else RunFailed(traceback.format_exc())
            code = 1
            with contextlib.suppress(OSError):
                file.seek(0)
                pickle.dump((time.time(), sent), file)
                code = RAISED
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
