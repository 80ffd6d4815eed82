"""Every call of MLflow's client. Any of them may block or fail."""

import contextlib
import functools
import os
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from nlptrials.runs.identity import FREE_KEYS
from nlptrials.training.callbacks import Run
from nlptrials.training.tracking.outbox import SECONDS_TO_WAIT, Refused, Update

ID = "nlptrials.id"  # The tag by which any process finds a run again.
WHOLE_RUN = "nlptrials.whole_run"  # On trials and folds: that run's id.
METRICS_AT_ONCE = 800  # A request holds 1,000 metrics, parameters and tags.
MAX_CHARACTERS = 6000  # Of a parameter's value.
REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED")


class Tracker:
    def __init__(self) -> None:
        # The client would print links on stdout, which holds a command's result.
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        self.uri = mlflow.get_tracking_uri()
        # A file cannot be down, and a new database must not be left half made.
        self.is_file = self.uri.startswith("sqlite:")
        self.experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "nlptrials"
        self.answers = 0  # How many calls have succeeded.
        self._ids: dict[str, str] = {}  # MLflow's, by ours.
        self._ended: set[str] = set()  # Those that had ended when they were found.

    def send(self, update: Update) -> None:
        """It can be repeated: metrics leave the update as they are logged."""
        try:
            run_id = self._id_of(update.run)
            if run_id in self._ended:  # It is resumed.
                self._call("update_run", run_id, status="RUNNING")
                self._ended.remove(run_id)
            while batch := update.metrics[:METRICS_AT_ONCE]:
                self._call("log_batch", run_id, metrics=[Metric(*metric) for metric in batch])
                del update.metrics[: len(batch)]
            if update.status:
                self._end(run_id, update)
        except MlflowException as error:
            if error.error_code in REFUSALS:
                raise Refused(error.message) from error
            raise

    @functools.cached_property
    def _client(self) -> mlflow.MlflowClient:
        return mlflow.MlflowClient(self.uri)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        answer = getattr(self._client, method)(*arguments, **options)
        self.answers += 1
        return answer

    @functools.cached_property
    def _experiment(self) -> str:
        if found := self._call("get_experiment_by_name", self.experiment_name):
            return str(found.experiment_id)
        return str(self._call("create_experiment", self.experiment_name))

    def _id_of(self, run: Run) -> str:
        if run.id not in self._ids:
            tags = {ID: run.id} | ({"nlptrials.out": str(run.out)} if run.out else {})
            if run.parent:
                tags["mlflow.parentRunId"] = self._id_of(run.parent)
                tags[WHOLE_RUN] = (run.parent.parent or run.parent).id
            run_id = self._find_or_create(run, tags)
            # MLflow refuses to change a parameter, and the free ones may change on resume.
            fixed = {
                key: run.hyperparameters[key] for key in run.hyperparameters.keys() - FREE_KEYS
            }
            params = [Param(key, str(value)[:MAX_CHARACTERS]) for key, value in fixed.items()]
            self._call("log_batch", run_id, params=params)
            self._ids[run.id] = run_id
        return self._ids[run.id]

    def _find_or_create(self, run: Run, tags: dict[str, str]) -> str:
        """Under a lock, as several workers may be the first to need it."""
        timeout = -1 if self.is_file else SECONDS_TO_WAIT
        lock = run.out and FileLock(run.out / ".mlflow.lock", timeout=timeout)
        with lock or contextlib.nullcontext():
            found = self._call("search_runs", [self._experiment], f"tags.`{ID}` = '{run.id}'")
            if not found:
                made = self._call("create_run", self._experiment, tags=tags, run_name=run.name)
                return str(made.info.run_id)
        if found[0].info.status != "RUNNING":
            self._ended.add(found[0].info.run_id)
        return str(found[0].info.run_id)

    def _end(self, run_id: str, update: Update) -> None:
        tags = [RunTag(key, value[:MAX_CHARACTERS]) for key, value in update.tags.items()]
        self._call("log_batch", run_id, tags=tags)
        self._call("set_terminated", run_id, update.status)
        if update.run.parent is None:  # A trial that was interrupted or killed had no end.
            left = f"tags.`{WHOLE_RUN}` = '{update.run.id}' and attributes.status = 'RUNNING'"
            for child in self._call("search_runs", [self._experiment], left):
                self._call("set_terminated", child.info.run_id, "KILLED")
