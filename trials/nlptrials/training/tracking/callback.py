"""The `mlflow` callback, which chooses what is logged."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from nlptrials.errors import UserError
from nlptrials.training.callbacks import Callback, Run

MOST_STEPS_LOGGED = 1000
STATUSES = {"completed": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The client would print links on stdout, which holds a command's result.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # A request to a silent server fails in 35 seconds, where MLflow's defaults take 20 minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    # The client's ten threads then keep up with such failures, so none pile up for the exit.
    "MLFLOW_ASYNC_LOGGING_BUFFERING_SECONDS": "5",
}


class MLflow(Callback):
    name = "mlflow"
    description = "logs to MLFLOW_TRACKING_URI, in MLFLOW_EXPERIMENT_NAME"
    grouped_steps = True

    def __init__(self) -> None:
        # Before the import, which starts MLflow's telemetry.
        for name, value in CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        try:
            from nlptrials.training.tracking.client import Tracker
        except ImportError as error:
            raise UserError(
                f"hyperparameters.callbacks names mlflow, which cannot be imported ({error}). "
                "Install it with: pip install 'nlptrials[mlflow]'"
            ) from None
        self.tracker = Tracker()

    def on_start(self, run: Run) -> None:
        self.tracker.log(run, 0, {})

    def on_step(self, run: Run, step: int, metrics: dict[str, float]) -> None:
        if step % math.ceil((run.steps or 1) / MOST_STEPS_LOGGED) == 0:
            self.tracker.log(run, step, _named("train", metrics))

    def on_validation(self, run: Run, step: int, metrics: dict[str, float]) -> None:
        self.tracker.log(run, step, _named("validation", metrics))

    def on_trial_end(self, run: Run, result: dict[str, Any]) -> None:
        self.on_end(run, result)

    def on_end(self, run: Run, result: dict[str, Any]) -> None:
        scores = _named("best", result.get("metrics", {}))
        scores |= _named("test", result.get("test_metrics", {}))
        # A failed run's error is not sent, as it may name files and quote rows.
        tags = {"ended_by": result.get("ended_by")}
        tags["best_trial"] = result.get("search", {}).get("best_trial")
        known = {f"nlptrials.{key}": str(value) for key, value in tags.items() if value}
        self.tracker.end(
            run, result.get("best_step") or 0, scores, known, STATUSES[result["status"]]
        )

    def close(self) -> None:
        self.tracker.close()


def _named(group: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """A metric may be named after a label, and MLflow allows few symbols."""
    return {group + "/" + re.sub(r"[^\w. -]", "_", name): value for name, value in metrics.items()}


PLUGINS = [MLflow]
