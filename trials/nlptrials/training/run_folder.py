"""A run's folder: its lock, its result, and which of its checkpoints are complete."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nlptrials.config.data import PATH_KEYS
from nlptrials.config.document import dump_document, override, read_document
from nlptrials.config.experiment import MODEL_KEYS, Experiment, parse_experiment
from nlptrials.config.paths import resolve
from nlptrials.errors import UserError
from nlptrials.files import (
    RUN_FILES,
    RUN_MARK,
    drafts,
    flush,
    read_record,
    remove,
    write_record,
    write_text,
)
from nlptrials.training.result import Result

# These may differ on resume. Data may move, as its digests show whether it is the same.
FREE_KEYS = (
    *PATH_KEYS,
    "cache",
    "download_data",
    "checkpoint_interval",
    "max_concurrent_trials",
    "cuda_graphs",
    "callbacks",
)
WHOLE = "nlptrials.json"  # Written into a checkpoint last, when all else is on the disk.
OPTIONAL_DIGESTS = ("starting model", "tokenizer")  # An older run may have recorded neither.


def changed_digests(saved: dict[str, str], current: dict[str, str]) -> list[str]:
    names = (n for n in saved | current if n in saved or n not in OPTIONAL_DIGESTS)
    return [name for name in names if saved.get(name) != current.get(name)]


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def id(self) -> str:
        """It tells this run from any other that had the folder. An older run has only its path."""
        saved = read_record(self.path / RUN_MARK).get("id")
        return uuid.uuid5(uuid.NAMESPACE_URL, str(saved or self.path.as_uri())).hex

    def result(self) -> Result | None:
        file = self.path / "result.json"
        return Result.from_json(read_record(file)) if file.exists() else None

    def write_result(self, result: Result) -> Result:
        """Return it as it reads back, with JSON's types."""
        write_record(self.path / "result.json", result.to_json())
        return Result.from_json(read_record(self.path / "result.json"))

    @contextlib.contextmanager
    def claim(self, experiment: Experiment, digests: dict[str, str]) -> Iterator[None]:
        """Hold the folder for this experiment on this data, or refuse and change nothing."""
        identity = self.path / RUN_MARK
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not identity.exists():
                self._refuse_foreign_files()
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise self._refusal("is in use by another process. Wait for it to end") from None
        except OSError as error:
            raise self._refusal(f"cannot be written ({error.strerror}). Correct that") from None
        with lock:
            if identity.exists() and self._holds_work():
                self.refuse_changes(experiment, digests)
            else:
                write_record(identity, {"digests": digests, "id": uuid.uuid4().hex})
                write_text(self.path / "experiment.yaml", dump_document(experiment.filled()))
            for draft in drafts(self.path, [*RUN_FILES, RUN_MARK]):
                remove(draft)
            yield

    def _refusal(self, reason: str) -> UserError:
        return UserError(f"{self.path} {reason}, or choose another folder with --out.")

    def _refuse_foreign_files(self) -> None:
        found = [name for name in RUN_FILES if os.path.lexists(self.path / name)]
        if (lock := self.path / ".lock").is_file() and lock.stat().st_size:  # Ours is empty.
            found.append(lock.name)
        if found:
            raise self._refusal(f"is not a run folder, and its {found[0]} would be lost. Move it")

    def _holds_work(self) -> bool:
        """A run that failed before it saved anything leaves its folder free for a corrected one."""
        saved = self.latest_checkpoint()[0] or any(
            (self.path / name).exists() for name in ("model", "trials")
        )
        described = (self.path / "experiment.yaml").exists()
        return bool(saved) or (described and (self.result() or Result()).status != "failed")

    def refuse_changes(self, now: Experiment, current: dict[str, str]) -> None:
        if (digests := read_record(self.path / RUN_MARK).get("digests")) is None:
            raise self._refusal("was collected from Determined, and cannot go on here. Move it")
        # A saved file never chooses code to import.
        ours = {"hyperparameters.plugins": now.hyperparameters.plugins}
        stored = override(read_document(self.path / "experiment.yaml"), ours)
        old, new = _settings(parse_experiment(stored, one_trial=True)), _settings(now)
        if old["data.kind"] is None and new["data.kind"] == "regression":
            old["data.kind"] = "regression"  # The digests show whether that was the guess.
        if keys := [key for key in old | new if old.get(key) != new.get(key)]:
            listed = "; ".join(f"{k} was {old.get(k)}, and is now {new.get(k)}" for k in keys)
            raise self._refusal(f"holds a run with a different config: {listed}. Restore it")
        if splits := changed_digests(digests, current):
            others = {"teacher": "teacher has", "labels": "labels have", "plugins": "plug-ins have"}
            others |= {name: f"{name} has" for name in OPTIONAL_DIGESTS}
            others["folds"] = "groups or times have"
            what = "the " + others.get(splits[0], f"{splits[0]} rows have")
            raise self._refusal(f"holds a run on different data: {what} changed. Undo the change")

    def latest_checkpoint(self) -> tuple[str | None, int]:
        """The last whole checkpoint's id, and its step."""
        marks = {m.parent.name: read_record(m) for m in self.checkpoints.glob(f"*/{WHOLE}")}
        latest = max(marks, key=lambda name: marks[name]["number"], default=None)
        return latest, marks[latest]["step"] if latest else 0

    def commit_checkpoint(self, name: str, step: int) -> None:
        # Numbered, as a pause before a validation leaves two checkpoints of one step.
        numbers = [read_record(mark)["number"] for mark in self.checkpoints.glob(f"*/{WHOLE}")]
        flush(self.checkpoints / name)
        mark = {"step": step, "number": max(numbers, default=0) + 1}
        write_record(self.checkpoints / name / WHOLE, mark)

    def prune_checkpoints(self) -> None:
        """Keep the last whole one. The best model is in model/."""
        keep = self.latest_checkpoint()[0]
        for checkpoint in self.checkpoints.glob("????????-????-????-????-????????????"):
            if checkpoint.name != keep:
                remove(checkpoint)


def _settings(experiment: Experiment) -> dict[str, Any]:
    sections = {
        "data": experiment.data.model_dump(),
        "hyperparameters": experiment.hyperparameters.model_dump() | experiment.space,
        "searcher": experiment.searcher.model_dump(),
    }
    settings = {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
        if key not in FREE_KEYS
    }
    for key in MODEL_KEYS:  # A default model's name may also be that of a local folder.
        settings[f"hyperparameters.{key}"] = resolve(settings[f"hyperparameters.{key}"], None)
    return settings | {"min_validation_period": experiment.harness.min_validation_period}
