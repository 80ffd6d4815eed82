"""What a search has done so far: one JSON file, changed whole and under a lock.

A trial is drawn, pruned or finished in one write, so a kill leaves nothing half done.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from nlptrials.errors import UserError
from nlptrials.files import read_record, write_record
from nlptrials.runs import layout
from nlptrials.runs.result import Result

FINAL = 0  # In place of a fold's number: the model that trains on all the folds.
OUTCOME = ("hyperparameters", "steps", "best_step", "metrics", "train_seconds")


@dataclasses.dataclass
class Trial:
    """A trial, or one of its `parts`. A worker trains either one in the same way."""

    number: int  # From 1.
    positions: dict[str, float]  # Where in each range it was drawn.
    values: dict[str, Any]  # The hyperparameters at those positions.
    bracket: int | None = None
    status: str = "running"  # Then completed, stopped (by ASHA) or failed.
    worker: int | None = None  # None while it waits for one.
    restarts: int = 0
    rung_scores: list[float] = dataclasses.field(default_factory=list)
    stop_step: int | None = None
    score: float | None = None  # The searcher's metric at the best step. Smaller is better.
    outcome: dict[str, Any] = dataclasses.field(default_factory=dict)  # From its result.json.
    error: str | None = None
    # With `data.folds`: its folds, and for the winner the final model. They share its number.
    parts: list["Trial"] = dataclasses.field(default_factory=list)
    fold: int | None = None  # Of a part: from 1, or FINAL.


def outcome_of(result: Result | None) -> dict[str, Any]:
    """What the ledger keeps of a trial's result."""
    fields = vars(result) if result else {}
    return {key: fields[key] for key in OUTCOME if fields.get(key) is not None}


def trainings(ledger: Iterable[Trial]) -> list[Trial]:
    """What workers take: each trial, or else its parts."""
    return [each for trial in ledger for each in trial.parts or [trial]]


def entry_of(ledger: list[Trial], training: Trial) -> Trial:
    """The ledger's own copy of a trial or a part."""
    own = trainings([ledger[training.number - 1]])
    return next(each for each in own if each.fold == training.fold)


def _from_json(entry: dict[str, Any]) -> Trial:
    trial = Trial(**entry)
    trial.parts = [Trial(**part) for part in entry.get("parts", ())]
    return trial


def _to_json(trial: Trial) -> dict[str, Any]:
    return vars(trial) | {"parts": [vars(part) for part in trial.parts]}


def read_ledger(out: Path) -> list[Trial]:
    """The trials so far, in the order of their numbers."""
    path = out / layout.TRIALS / "ledger.json"
    if not path.exists():
        return []
    try:
        return [_from_json(trial) for trial in read_record(path)["trials"]]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or use another --out.") from None


@contextlib.contextmanager
def holding(out: Path) -> Iterator[list[Trial]]:
    """Yield the ledger, which nobody else can change meanwhile."""
    folder = out / layout.TRIALS
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".ledger.lock"):
        yield read_ledger(out)


@contextlib.contextmanager
def editing(out: Path) -> Iterator[list[Trial]]:
    """Yield the ledger, and save it if the block succeeds."""
    with holding(out) as ledger:
        yield ledger
        record = {"trials": [_to_json(trial) for trial in ledger]}
        write_record(out / layout.TRIALS / "ledger.json", record, indent=None)
