"""Holds what is to be logged, and sends it from a thread, so that training never waits."""

import dataclasses
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from nlptrials import console
from nlptrials.errors import first_line
from nlptrials.training.callbacks import Run

if TYPE_CHECKING:
    from nlptrials.training.tracking.client import Tracker

SECONDS_BETWEEN_SENDS = 2.0
SECONDS_TO_WAIT = 10.0  # At the end, for each answer of a server.


@dataclasses.dataclass
class Update:
    """What a run has not yet sent."""

    run: Run
    metrics: list[tuple[str, float, int, int]]  # Name, value, time in ms, step.
    tags: dict[str, str]
    status: str | None = None


class Refused(Exception):
    """The tracker has turned an update down, and would again."""


class Outbox:
    def __init__(self, tracker: "Tracker") -> None:
        self.tracker = tracker
        self._waiting: dict[str, Update] = {}  # By run id, oldest first.
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._abandoned = self._warned = False
        self._failure: str | None = None  # Why the last attempt failed.
        self._refusal: str | None = None
        self._thread = threading.Thread(target=self._send_all, name="mlflow", daemon=True)
        self._thread.start()

    def add(
        self,
        run: Run,
        step: int = 0,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        status: str | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        with self._lock:
            # It goes to the back, so that a run's end is sent after all that its trials did.
            update = self._waiting.pop(run.id, None) or Update(run, [], {})
            self._waiting[run.id] = update
            update.metrics += [(name, value, now, step) for name, value in (metrics or {}).items()]
            update.tags |= tags or {}
            update.status = status
        if self._failure and not self._warned:
            self._warned = True
            console.warn(f"MLflow cannot be reached ({self._failure}). Training goes on.")

    def close(self) -> None:
        """Send the rest, for as long as the tracker keeps answering."""
        self._closing.set()
        answers = None
        try:
            while self._thread.is_alive() and answers != self.tracker.answers:
                answers = self.tracker.answers
                self._thread.join(None if self.tracker.is_file else SECONDS_TO_WAIT)
        finally:
            self._abandoned = True
        no_answer = f"no answer in {SECONDS_TO_WAIT:g} seconds" if self._thread.is_alive() else None
        if reason := self._failure or no_answer or self._refusal:
            console.warn(
                f"MLflow has not logged all of this run: {reason}. Check MLFLOW_TRACKING_URI. "
                "The run itself is not affected."
            )

    def _send_all(self) -> None:
        update = None
        while not self._abandoned:
            closing = self._closing.is_set()
            while not self._abandoned and (update := update or self._take()) and self._send(update):
                update = None
            if closing:
                return
            self._closing.wait(SECONDS_BETWEEN_SENDS)

    def _take(self) -> Update | None:
        with self._lock:
            return self._waiting.pop(next(iter(self._waiting))) if self._waiting else None

    def _send(self, update: Update) -> bool:
        """Return False if it is to be sent again."""
        self._failure = None
        try:
            self.tracker.send(update)
        except Refused as error:
            self._refusal = first_line(error)
        except Exception as error:  # Each kind of store has errors of its own.
            self._failure = first_line(error)
        return self._failure is None
