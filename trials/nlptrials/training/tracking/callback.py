"""The `mlflow` and `wandb` callbacks, which choose what is logged."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from nlptrials.errors import UserError
from nlptrials.training.callbacks import Callback, Run
from nlptrials.training.tracking.tracker import Tracker

MOST_STEPS_LOGGED = 1000
MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The client would print links on stdout, which holds a command's result.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # A request to a silent server fails in 35 seconds, where MLflow's defaults take 20 minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    # The client's ten threads then keep up with such failures, so none pile up for the exit.
    "MLFLOW_ASYNC_LOGGING_BUFFERING_SECONDS": "5",
}
WANDB_DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_INIT_TIMEOUT": "30",
}


class Tracking(Callback):
    grouped_steps = True
    variables: ClassVar[dict[str, str]]  # Defaults for the client's.

    def __init__(self) -> None:
        # Before the import, which starts the client's telemetry.
        for name, value in self.variables.items():
            os.environ.setdefault(name, value)
        try:
            self.tracker = self.open_tracker()
        except ImportError as error:
            raise UserError(
                f"hyperparameters.callbacks names {self.name}, which cannot be imported ({error}). "
                f"Install it with: pip install 'nlptrials[{self.name}]'"
            ) from None

    def open_tracker(self) -> Tracker:
        raise NotImplementedError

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
        self.tracker.end(run, result.get("best_step") or 0, scores, known, result["status"])

    def close(self) -> None:
        self.tracker.close()


class MLflow(Tracking):
    name = "mlflow"
    description = "logs to MLFLOW_TRACKING_URI, in MLFLOW_EXPERIMENT_NAME"
    variables = MLFLOW_DEFAULTS

    def open_tracker(self) -> Tracker:
        from nlptrials.training.tracking.mlflow_client import MLflowTracker

        return MLflowTracker()


class WeightsAndBiases(Tracking):
    name = "wandb"
    description = "logs to Weights & Biases, in WANDB_PROJECT"
    variables = WANDB_DEFAULTS

    def open_tracker(self) -> Tracker:
        from nlptrials.training.tracking.wandb_client import WandbTracker

        return WandbTracker()


def _named(group: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """A metric may be named after a label, and MLflow allows few symbols."""
    return {group + "/" + re.sub(r"[^\w. -]", "_", name): value for name, value in metrics.items()}


PLUGINS = [MLflow, WeightsAndBiases]
