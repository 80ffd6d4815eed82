"""Every call of MLflow's client.

The client queues, batches and retries metrics by itself. It has no such form of finding, creating
or ending a run, so one thread makes the calls in order, and training waits for none of them.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag

from nlptrials import console
from nlptrials.errors import first_line
from nlptrials.training.callbacks import Run
from nlptrials.training.tracking.tracker import sent_settings

ID = "nlptrials.id"  # The tag by which any process finds a run again.
WHOLE_RUN = "nlptrials.whole_run"  # On trials and folds: that run's id.
MAX_CHARACTERS = 6000  # Of a parameter's value.
LOCK_SECONDS = 30
STATUSES = {"completed": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}


class MLflowTracker:
    def __init__(self) -> None:
        self.uri = mlflow.get_tracking_uri()
        self.experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        self.experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "nlptrials"
        self._ids: dict[str, str] = {}  # MLflow's, by ours.
        self._ended: set[str] = set()  # Those that had ended when they were found.
        self._queued: list[Any] = []  # The client's RunOperations.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="mlflow")
        self._failure: str | None = None
        self._failed_at = float("-inf")
        self._warned = False

    def log(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        self._submit(self._log, run, _points(step, metrics))

    def end(
        self,
        run: Run,
        step: int,
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
        status: str,
    ) -> None:
        self._submit(self._end, run, _points(step, metrics), tags, STATUSES[status])

    def close(self) -> None:
        """Wait for what is still to be sent, and warn if anything was lost."""
        try:
            self._thread.shutdown()
        finally:  # Ctrl-C gives up on the rest.
            self._thread.shutdown(wait=False, cancel_futures=True)
        for operations in self._queued:
            try:
                operations.wait()
            except mlflow.MlflowException as error:
                self._failure = self._failure or first_line(error)
        if self._failure:
            console.warn(
                f"MLflow has not logged all of this run: {self._failure}. Check "
                "MLFLOW_TRACKING_URI. The run itself is not affected."
            )

    def _submit(self, call: Callable[..., None], *arguments: Any) -> None:
        self._thread.submit(self._attempt, functools.partial(call, *arguments), time.monotonic())
        if self._failure and not self._warned:
            self._warned = True
            console.warn(f"Logging to MLflow failed ({self._failure}). Training goes on.")

    def _attempt(self, call: Callable[[], None], asked_at: float) -> None:
        # Calls that waited behind a failure are dropped. Each would take as long to fail.
        if asked_at < self._failed_at:
            return
        try:
            call()
        except Exception as error:  # Each kind of store has errors of its own.
            self._failure = first_line(error)
            self._failed_at = time.monotonic()

    def _log(self, run: Run, points: list[Metric]) -> None:
        self._queue(self._running_id(run), metrics=points)

    def _queue(self, run_id: str, **batch: Any) -> None:
        operations = self._client.log_batch(run_id, synchronous=False, **batch)
        if operations is not None:  # An empty batch has none.
            self._queued.append(operations)

    def _end(self, run: Run, points: list[Metric], tags: Mapping[str, str], status: str) -> None:
        client, run_id = self._client, self._running_id(run)
        run_tags = [RunTag(key, value[:MAX_CHARACTERS]) for key, value in tags.items()]
        client.log_batch(run_id, metrics=points, tags=run_tags, synchronous=True)
        if run.parent is None:  # A trial that was interrupted or killed had no end.
            left = f"tags.`{WHOLE_RUN}` = '{run.id}' and attributes.status = 'RUNNING'"
            for child in client.search_runs([self._experiment], left):
                client.set_terminated(child.info.run_id, "KILLED")
        client.set_terminated(run_id, status)  # It first sends what the client has queued.

    @functools.cached_property
    def _client(self) -> mlflow.MlflowClient:
        return mlflow.MlflowClient(self.uri)

    @functools.cached_property
    def _experiment(self) -> str:
        if self.experiment_id:
            return str(self._client.get_experiment(self.experiment_id).experiment_id)
        found = self._client.get_experiment_by_name(self.experiment_name)
        if found:
            return str(found.experiment_id)
        return str(self._client.create_experiment(self.experiment_name))

    def _running_id(self, run: Run) -> str:
        run_id = self._id_of(run)
        if run_id in self._ended:  # It is resumed.
            self._client.update_run(run_id, status="RUNNING")
            self._ended.remove(run_id)
        return run_id

    def _id_of(self, run: Run) -> str:
        if run.id not in self._ids:
            tags = {ID: run.id}
            if run.out:
                tags["nlptrials.out"] = run.out.name
            if run.parent:
                tags["mlflow.parentRunId"] = self._id_of(run.parent)
                tags[WHOLE_RUN] = (run.parent.parent or run.parent).id
            found = self._find_or_create(run, tags)
            self._ids[run.id] = found.info.run_id
            # MLflow refuses to change a parameter.
            params = [
                Param(key, str(value)[:MAX_CHARACTERS])
                for key, value in sent_settings(run).items()
                if key not in found.data.params
            ]
            self._queue(self._ids[run.id], params=params)
        return self._ids[run.id]

    def _find_or_create(self, run: Run, tags: dict[str, str]) -> Any:
        """Under a lock, as several workers may be the first to need it."""
        # A file cannot be down, and a new database takes a while to make.
        timeout = -1 if self.uri.startswith("sqlite:") else LOCK_SECONDS
        lock = run.out and FileLock(run.out / ".mlflow.lock", timeout=timeout)
        with lock or contextlib.nullcontext():
            found = self._client.search_runs([self._experiment], f"tags.`{ID}` = '{run.id}'")
            if not found:
                return self._client.create_run(self._experiment, tags=tags, run_name=run.name)
        if found[0].info.status != "RUNNING":
            self._ended.add(found[0].info.run_id)
        return found[0]


def _points(step: int, metrics: Mapping[str, float]) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, value, now, step) for name, value in metrics.items()]
