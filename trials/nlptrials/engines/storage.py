"""Checks, before any training, what a cluster's nodes must share: the run folder and its locks.

Some network file systems grant a lock that only holds on the node that took it. So each process
holds a lock and counts seconds beside it. A lock that is free while its count goes on is broken.
"""

import contextlib
import fcntl
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nlptrials.errors import UserError
from nlptrials.files import remove_drafts_under, write_text

ENGINE = ".engine"  # In the run folder.
SECONDS_BETWEEN_BEATS = 1.0
BEATS_TO_WATCH = 3
SHARE_IT = "Put --out on a file system that every node mounts at the same path"


def mark_folder(out: Path) -> str:
    """A name that only this run folder has. It is made once, and kept in the folder."""
    file = out / ENGINE / "name"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        remove_drafts_under(file.parent)
        write_text(file, f"nlptrials-{uuid.uuid4().hex[:12]}")
    return file.read_text(encoding="utf-8")


def check_folder(out: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        if (out / ENGINE / "name").read_text(encoding="utf-8") == name:
            return
    raise UserError(f"The node {socket.gethostname()} does not see {out}. {SHARE_IT}.")


@contextlib.contextmanager
def present(out: Path) -> Iterator[None]:
    """Hold a lock and count beside it, for as long as the block lasts. Test the others' locks."""
    lock = out / ENGINE / f"{uuid.uuid4().hex}.lock"
    beat, leaving = lock.with_suffix(".beat"), threading.Event()

    def count() -> None:
        while not leaving.wait(SECONDS_BETWEEN_BEATS):
            with contextlib.suppress(OSError):  # A full disk is for the training to report.
                beat.write_text(str(time.time_ns()))

    counter = threading.Thread(target=count, daemon=True)
    with lock.open("a") as file:
        _try_lock(file, out)
        beat.touch()
        counter.start()
        try:
            holders(out)
            yield
        finally:
            leaving.set()
            counter.join()
            beat.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


def holders(out: Path) -> int:
    """How many processes are `present`. It removes what dead ones have left."""
    beats = list((out / ENGINE).glob("*.beat"))
    with contextlib.ExitStack() as held:
        locks = {beat: held.enter_context(beat.with_suffix(".lock").open("a")) for beat in beats}
        free = {beat: _read(beat) for beat, lock in locks.items() if _try_lock(lock, out)}
        if any(count is not None for count in free.values()):
            time.sleep(BEATS_TO_WATCH * SECONDS_BETWEEN_BEATS)
        for beat, count in free.items():
            if _read(beat) not in (count, None):
                raise _no_locks(out, "is granted while another node holds it")
            beat.unlink(missing_ok=True)
            beat.with_suffix(".lock").unlink(missing_ok=True)
    return len(beats) - len(free)


def refuse_other_workers(out: Path, seconds: float = 0.0) -> None:
    """`seconds` is how long those of a killed command may take to end."""
    deadline = time.monotonic() + seconds
    while holders(out):
        if time.monotonic() > deadline:
            raise UserError(
                f"{out} is in use by the workers of another command. Wait for them to end, or "
                "repeat that command with its --engine to pick them up."
            )
        time.sleep(SECONDS_BETWEEN_BEATS)


def _read(beat: Path) -> str | None:
    try:
        return beat.read_text()
    except OSError:  # Its process has just left.
        return None


def _try_lock(file: IO[str], out: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise _no_locks(out, f"cannot be taken ({error.strerror})") from None
    return True


def _no_locks(out: Path, what: str) -> UserError:
    return UserError(
        f"On {socket.gethostname()}, a file lock in {out} {what}. {SHARE_IT}, with locks that "
        "hold across nodes: NFS without nolock or local_lock, or Lustre with flock."
    )
