"""What each rank of a Slurm or Ray worker runs: the checks, the work, and a record of its end."""

import contextlib
import dataclasses
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import ClassVar, Literal

from nlptrials import console, plugins
from nlptrials.engines.group import Broken, Group, Place
from nlptrials.engines.private import entering, private_folder
from nlptrials.engines.storage import check_folder, present
from nlptrials.errors import Interrupted, RunFailed, UserError

NOT_TRAINING = "it was not training"


class _Idle(Interrupted):
    """A signal came while no training loop was running."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a rank ended."""

    kind: Literal["done", "stopped", "broken", "refused", "failed"]
    message: str = ""
    rank: int = 0
    time: float = dataclasses.field(default_factory=time.time)


@dataclasses.dataclass(frozen=True)
class Assignment:
    """All that a worker is sent."""

    log: ClassVar[Path | None] = None  # Of the rank that this process is.

    out: Path
    name: str  # That of the run folder: see `mark_folder`.
    worker: int
    plugins: dict[str, bytes]
    calls: bytes  # The pickled check and work. Opening them imports a lot, and may fail.


def log_of(out: Path, worker: int, rank: int = 0) -> Path:
    return out / "logs" / f"worker-{worker}{f'-rank-{rank}' if rank else ''}.log"


def serve(assignment: Assignment, place: Place) -> Outcome:
    for number in (signal.SIGTERM, signal.SIGINT):  # While it trains, the loop takes them over.
        signal.signal(number, signal.SIG_IGN if place.rank else _interrupt)
    try:
        _work(assignment, place)
    except KeyboardInterrupt as stop:
        return Outcome("stopped", NOT_TRAINING if isinstance(stop, _Idle) else "", place.rank)
    except Broken as error:
        return Outcome("broken", str(error), place.rank)
    except UserError as error:
        return Outcome("refused", str(error), place.rank)
    except (RunFailed, OSError) as error:
        return Outcome("failed", str(error), place.rank)
    except Exception as error:
        traceback.print_exc()
        return Outcome("failed", f"{type(error).__name__}: {error}", place.rank)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The outcome is still to be delivered.
    return Outcome("done", rank=place.rank)


def _interrupt(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise _Idle(number)


def _work(assignment: Assignment, place: Place) -> None:
    out = assignment.out
    check_folder(out, assignment.name)
    Assignment.log = log_of(out, assignment.worker, place.rank)
    with Assignment.log.open("ab") as log:
        sys.stderr.flush()
        os.dup2(log.fileno(), 2)
    if place.rank == 0:
        console.say(f"Worker {assignment.worker} is on {socket.gethostname()}.")
    plugins.shipped.update(assignment.plugins)
    with contextlib.nullcontext() if place.local_rank else present(out):
        check, work = pickle.loads(assignment.calls)
        check()
        if place.size == 1:
            work()
            return
        with entering(private_folder(out)) as private:
            group = Group(place, private / f"ranks-{place.start}")
            if place.rank == 0:
                group.lead(work)
            else:
                group.follow()
