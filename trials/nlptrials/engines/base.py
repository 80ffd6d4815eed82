"""The engine interface, and the loop that keeps an engine's workers going.

An engine only starts and ends workers. What a worker does is the same on each of them.
"""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from nlptrials.errors import Interrupted, RunFailed
from nlptrials.training.signals import catching_signals

Work = Callable[[], object]  # It must pickle.

SECONDS_TO_ASK = 1.0  # Whether the time is up.
MAX_RESTARTS = 2  # Of one trial, or of a worker that dies with none.


@dataclasses.dataclass(frozen=True)
class Exit:
    """How a worker ended. With no `error` and no `death`, it did all its work."""

    error: BaseException | None = None  # The work raised it, and would again.
    death: str | None = None  # In words that follow "The worker": "was killed by SIGKILL".
    asked: bool = False  # A signal asked it to stop, so the death is no trial's fault.
    log: Path | None = None

    def see_log(self) -> str:
        return f" Its log: {self.log}" if self.log else ""


class Engine(Protocol):
    def running(self) -> set[int]:
        """The workers that have not ended, those that an earlier command started included."""

    def start(self, worker: int, work: Work) -> None: ...

    def wait(self) -> dict[int, Exit]:
        """Wait a moment, and return the workers that have ended."""

    def stop(self) -> None:
        """Ask every worker to save a checkpoint and end."""

    def cancel(self) -> None:
        """End every worker now."""


def start_missing(engine: Engine, workers: int, work_of: Callable[[int], Work]) -> None:
    try:
        for worker in sorted(set(range(workers)) - engine.running()):
            engine.start(worker, work_of(worker))
    except BaseException:  # A cluster may take some jobs and refuse the next.
        engine.cancel()
        raise


def supervise(
    engine: Engine,
    workers: int,
    work_of: Callable[[int], Work],
    release: Callable[[int, Exit], bool],
    done: Callable[[], bool],
    watches_clock: bool = False,
) -> None:
    """Run workers until their work is `done`, and replace those that die. None is left running.

    `release` frees a dead worker's trial, and says whether it had one. With `watches_clock`, the
    work may be done while no worker ends, as when all wait in a queue.
    """
    idle_deaths, stopping = Counter[int](), False
    with catching_signals() as caught:
        try:
            if not done():
                start_missing(engine, workers, work_of)
            finished, asked = done(), time.monotonic()
            while engine.running():
                if watches_clock and not finished and time.monotonic() > asked + SECONDS_TO_ASK:
                    finished, asked = done(), time.monotonic()
                if (caught or finished) and not stopping:  # Some may be waiting in a queue still.
                    engine.stop()
                    stopping = True
                for worker, ended in engine.wait().items():
                    if caught or finished:
                        continue
                    if ended.error:
                        raise ended.error
                    if ended.death:
                        had_work = release(worker, ended)
                        if not (had_work or ended.asked):
                            idle_deaths[worker] += 1
                    if idle_deaths[worker] > MAX_RESTARTS:
                        raise RunFailed(
                            f"A worker {ended.death}, {idle_deaths[worker]} times. "
                            f"If memory ran out, use fewer --workers.{ended.see_log()}"
                        )
                    if not (finished := done()) and ended.death:
                        engine.start(worker, work_of(worker))
        finally:
            engine.cancel()
    if caught:
        raise Interrupted(caught[0])
    if not done():
        raise RunFailed("The workers have ended with work left. The same command resumes it.")
