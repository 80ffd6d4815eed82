"""A run's folder: its files, its lock, and which of its checkpoints are complete."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from nlptrials.config.data import DataConfig
from nlptrials.config.document import Document, dump_document, override, read_document
from nlptrials.config.experiment import MODEL_KEYS, Experiment, from_constant
from nlptrials.config.paths import resolve
from nlptrials.errors import UserError
from nlptrials.files import (
    drafts,
    flush,
    read_record,
    remove,
    remove_drafts_under,
    write_record,
    write_text,
)
from nlptrials.runs import layout
from nlptrials.runs.identity import (
    CHANGED_INPUTS,
    FREE_KEYS,
    MODEL_DIGESTS,
    Identity,
    changed_input,
    changed_settings,
    growth,
    parse_stored,
    with_earlier_defaults,
)
from nlptrials.runs.result import Result
from nlptrials.runs.upgrade import (
    MISREAD,
    former_defaults,
    holds_earlier_run,
    upgrade,
    upgrade_digests,
    upgrade_experiment,
    upgrade_settings,
)

WHOLE = "nlptrials.json"  # Written into a checkpoint last, when all else is on the disk.

Planned = TypeVar("Planned")


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / layout.MODEL

    @property
    def checkpoints(self) -> Path:
        return self.path / layout.CHECKPOINTS

    @property
    def tensorboard(self) -> Path:
        return self.path / layout.TENSORBOARD

    @property
    def predictions(self) -> Path:
        return self.path / layout.PREDICTIONS

    @property
    def test_predictions(self) -> Path:
        return self.path / layout.TEST_PREDICTIONS

    def headline_predictions(self, result: Result) -> Path:
        return self.test_predictions if result.test_metrics else self.predictions

    @property
    def report(self) -> Path:
        return self.path / layout.REPORT

    @property
    def trials(self) -> Path:
        return self.path / layout.TRIALS

    def trial(self, number: int) -> "RunFolder":
        return RunFolder(layout.trial_folder(self.path, number))

    @property
    def has_model(self) -> bool:
        return any(self.model.glob("*"))

    @property
    def id(self) -> str:
        """It tells this run from any other that had the folder. An older run has only its path."""
        saved = read_record(self.path / layout.MARK).get("id")
        return uuid.uuid5(uuid.NAMESPACE_URL, str(saved or self.path.as_uri())).hex

    def result(self) -> Result | None:
        file = self.path / layout.RESULT
        return Result.from_json(read_record(file)) if file.exists() else None

    def write_result(self, result: Result) -> Result:
        """Return it as it reads back, with JSON's types."""
        write_record(self.path / layout.RESULT, result.to_json())
        return Result.from_json(read_record(self.path / layout.RESULT))

    def write_standing(self, result: Result) -> None:
        """A search's result so far. It follows every trial, so it is written the quick way."""
        write_record(self.path / layout.RESULT, result.to_json(), indent=None)

    def experiment(self) -> Document | None:
        file = self.path / layout.EXPERIMENT
        return read_document(file) if file.exists() else None

    def data(self) -> DataConfig:
        """How its rows were read, to read them again. Nothing would be downloaded."""
        document = self.experiment() or {}
        if holds_earlier_run(self.path):
            document = upgrade_experiment(document, self.recorded_schema())
        keys = document.get("data", {}) | {"download_data": False}
        for key in keys.keys() & {"train", "validation", "test", "unlabeled"}:
            keys[key] = resolve(keys[key], self.path)
        return DataConfig.parse("data", keys)

    def mark_collected(self, experiment: Experiment) -> None:
        write_record(self.path / layout.MARK, {"collected": True, "defaulted": []})
        write_text(self.path / layout.EXPERIMENT, dump_document(experiment.to_document()))

    def plan(self, experiment: Experiment, prepare: Callable[[Experiment], Planned]) -> Planned:
        """Prepare an experiment, with the defaults of any run that it would go on with here."""
        if not self._holds_work():
            return prepare(experiment)
        # If they do not suit it, it is another config, and `claim` will say what differs.
        with contextlib.suppress(UserError):
            return prepare(with_earlier_defaults(experiment, self._identity(experiment)))
        return prepare(experiment)

    def plan_trial(
        self, number: int, experiment: Experiment, prepare: Callable[[Experiment], Planned]
    ) -> Planned:
        """Prepare a trial of this search, with the settings that it began with.

        Its folds and its final model then all train alike, whatever today's defaults are.
        """
        earlier = holds_earlier_run(self.path)
        recorded = self.trial(number)._recorded_settings()
        if recorded is None and earlier:
            # It is ranked against trials that had the earlier defaults, which the first one shows.
            first = self.trial(1)._recorded_settings()
            recorded = first and former_defaults(first, experiment)
        elif recorded and earlier:
            recorded = upgrade_settings(recorded)
        if recorded:
            # The free keys may have been removed, and a saved file never chooses code to import.
            recorded = {k: v for k, v in recorded.items() if k not in (*FREE_KEYS, "plugins")}
            settings = recorded | experiment.hyperparameters.given()
            with contextlib.suppress(UserError):  # Another trial's may not suit this one.
                return prepare(experiment.with_settings(settings))
        return prepare(experiment)

    def _recorded_settings(self) -> Document | None:
        """A trial's. Until its folds are pooled, only they have a record."""
        for folder in (self.path, *sorted(self.path.glob(f"{layout.FOLDS}/*"))):
            run = RunFolder(folder)
            result, document = run.result(), run.experiment()
            if result and result.hyperparameters:
                return result.hyperparameters
            if document:
                settings = document["hyperparameters"].items()
                return {key: from_constant(value) for key, value in settings}
        return None

    @contextlib.contextmanager
    def claim(self, identity: Identity) -> Iterator[None]:
        """Hold the folder for this experiment on this data, or refuse and change nothing."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not (self.path / layout.MARK).exists():
                self._refuse_foreign_files()
            lock = FileLock(self.path / layout.LOCK).acquire(timeout=0)
        except Timeout:
            raise self._refusal("is in use by another process. Wait for it to end") from None
        except OSError as error:
            raise self._refusal(f"cannot be written ({error.strerror}). Correct that") from None
        with lock:
            if self._holds_work():
                self.refuse_changes(identity)
            else:
                self._begin(identity)
            for draft in drafts(self.path, [*layout.FILES, layout.MARK]):
                remove(draft)
            remove_drafts_under(self.model)
            yield

    def _begin(self, identity: Identity) -> None:
        mark = {"digests": identity.digests, "id": uuid.uuid4().hex}
        write_record(self.path / layout.MARK, mark | {"defaulted": identity.defaulted})
        write_text(self.path / layout.EXPERIMENT, dump_document(identity.experiment.to_document()))

    def _refusal(self, reason: str) -> UserError:
        return UserError(f"{self.path} {reason}, or choose another folder with --out.")

    def _refuse_foreign_files(self) -> None:
        found = [name for name in layout.FILES if os.path.lexists(self.path / name)]
        lock = self.path / layout.LOCK
        if lock.is_file() and lock.stat().st_size:  # Ours is empty.
            found.append(lock.name)
        if found:
            raise self._refusal(f"is not a run folder, and its {found[0]} would be lost. Move it")

    def _holds_work(self) -> bool:
        """A run that failed before it saved anything leaves its folder free for a corrected one."""
        if not os.path.exists(self.path / layout.MARK):
            return False
        if self.latest_checkpoint()[0] or self.model.exists() or self.trials.exists():
            return True
        described = (self.path / layout.EXPERIMENT).exists()
        return described and (self.result() or Result()).status != "failed"

    def _identity(self, now: Experiment) -> Identity:
        """That of the run in this folder."""
        mark = read_record(self.path / layout.MARK)
        if "digests" not in mark:
            raise self._refusal("was collected from Determined, and cannot go on here. Move it")
        document = read_document(self.path / layout.EXPERIMENT)
        schema = self.recorded_schema() if holds_earlier_run(self.path) else None
        defaulted, document = upgrade(mark, document, schema)
        return Identity(parse_stored(document, now), mark["digests"], tuple(defaulted))

    def recorded_schema(self) -> Document | None:
        """Until a search's first trial has ended, only it or its folds have a record."""
        first = self.trial(1).path
        for folder in (self.path, first, *sorted(first.glob(f"{layout.FOLDS}/*"))):
            result = RunFolder(folder).result()
            if result and result.schema:
                return result.schema
        return None

    def refuse_changes(self, now: Identity) -> None:
        stored = self._identity(now.experiment)
        changes = "; ".join(changed_settings(stored.experiment, now.experiment))
        digests = upgrade_digests(_grown_digests(stored, now), now.digests)
        what = changed_input(digests, now.digests)
        if changes:
            error = self._refusal(f"holds a run with a different config: {changes}. Restore it")
        elif what:
            changed = CHANGED_INPUTS.get(what, f"the {what} rows have")
            error = self._refusal(
                f"holds a run on different data: {changed} changed. Undo the change"
            )
        else:
            return
        if what == "train" and holds_earlier_run(self.path):
            raise UserError(f"{error} {MISREAD}")
        raise error

    def has_grown(self, now: Identity) -> bool:
        """Whether `now` asks for more trials than the search in this folder had."""
        return bool(growth(self._identity(now.experiment).experiment, now.experiment))

    def grow(self, now: Identity) -> None:
        """Record that. All else stays as it is written, whichever release wrote it."""
        stored, file = self._identity(now.experiment), self.path / layout.EXPERIMENT
        mark = read_record(self.path / layout.MARK) | {"digests": _grown_digests(stored, now)}
        write_record(self.path / layout.MARK, mark)
        document = override(read_document(file), growth(stored.experiment, now.experiment))
        write_text(file, dump_document(document))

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


def _grown_digests(stored: Identity, now: Identity) -> dict[str, str]:
    grown = growth(stored.experiment, now.experiment)
    if not any(f"hyperparameters.{key}" in grown for key in MODEL_KEYS):
        return stored.digests
    kept = {name: digest for name, digest in stored.digests.items() if name not in MODEL_DIGESTS}
    return kept | {name: now.digests[name] for name in MODEL_DIGESTS if name in now.digests}
