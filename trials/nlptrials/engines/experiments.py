"""Reads an experiment from a Determined master, through its SDK."""

import contextlib
import dataclasses
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from determined import errors as storage_errors
from determined.common.api import errors
from determined.experimental import client

from nlptrials.config.document import Document
from nlptrials.config.searcher import Searcher
from nlptrials.errors import UserError, first_line
from nlptrials.training.determined.contexts import plain

# The rest belongs to the cluster, and some of it is secret: storage keys, variables, log-ins.
KEPT_KEYS = (
    *("name", "description", "data", "reproducibility", "min_validation_period"),
    "perform_initial_validation",
)


@dataclasses.dataclass(frozen=True)
class Report:
    step: int
    metrics: dict[str, float]


@dataclasses.dataclass(frozen=True)
class ClusterTrial:
    id: int
    state: str
    settings: dict[str, Any]
    training: list[Report]
    validations: list[Report]
    seconds: float  # From the first report to the last, of each time that it started.
    checkpoints: dict[int, Any]  # Those that still exist, by step.
    error: str | None


@dataclasses.dataclass(frozen=True)
class ClusterExperiment:
    state: str
    document: Document
    trials: list[ClusterTrial]


def read_experiment(number: int, master: str | None) -> ClusterExperiment:
    if not (master := master or os.environ.get("DET_MASTER")):
        raise UserError("Name the Determined master, with --master URL or DET_MASTER.")
    with _explaining(master, number):
        experiment = client.Determined(master).get_experiment(number)
        assert experiment.config and experiment.state
        checkpoints = experiment.list_checkpoints()
        trials = [_read_trial(trial, checkpoints) for trial in experiment.list_trials()]
    return ClusterExperiment(experiment.state.name, _document(experiment.config), trials)


@contextlib.contextmanager
def _explaining(master: str, number: int) -> Iterator[None]:
    try:
        yield
    except errors.NotFoundException:
        raise UserError(
            f"{master} has no experiment {number}. `det experiment list` shows the ids."
        ) from None
    except (errors.UnauthenticatedException, errors.ForbiddenException, EOFError):
        raise UserError(
            f"{master} refused the log-in. Run `det user login`, or set DET_USER and DET_PASS."
        ) from None
    except (errors.BadRequestException, errors.BadResponseException, ValueError) as error:
        raise UserError(
            f"{master} did not answer as a Determined master: {first_line(error)} "
            "Check --master or DET_MASTER."
        ) from None


def _document(config: Document) -> Document:
    given = config["searcher"].items()
    return {key: config[key] for key in KEPT_KEYS if key in config} | {
        "hyperparameters": {name: plain(each) for name, each in config["hyperparameters"].items()},
        "searcher": {k: v for k, v in given if k in Searcher.model_fields and v not in (None, [])},
        "resources": {"slots_per_trial": config["resources"]["slots_per_trial"]},
    }


def _read_trial(trial: Any, checkpoints: list[Any]) -> ClusterTrial:
    training, validations = (list(trial.iter_metrics(g)) for g in ("training", "validation"))
    times: dict[int, list[Any]] = {}
    for report in (*training, *validations):
        times.setdefault(report.trial_run_id, []).append(report.end_time)
    own = (each for each in checkpoints if each.training.trial_id == trial.id)
    return ClusterTrial(
        id=trial.id,
        state=trial.state.name,
        settings=trial.hparams,
        training=_reports(training),
        validations=_reports(validations),
        seconds=sum((max(each) - min(each)).total_seconds() for each in times.values()),
        checkpoints={each.metadata["steps_completed"]: each for each in own},
        error=_last_error(trial) if trial.state.name.endswith("ERROR") else None,
    )


def _reports(found: list[Any]) -> list[Report]:
    """In the order of their steps. NaN comes as a string, and is left out."""
    by_step = {each.steps_completed: each.metrics for each in found}
    return [
        Report(step, {k: float(v) for k, v in metrics.items() if isinstance(v, int | float)})
        for step, metrics in sorted(by_step.items())
    ]


def _last_error(trial: Any) -> str:
    lines = trial.iter_logs(search_text="error: ")
    ours = [m[1] for line in lines if (m := re.search(r"\|\| (?:.*fatal )?error: (.*)", line))]
    return ours[-1] if ours else f"`det trial logs {trial.id}` says why."


def download(checkpoint: Any, folder: Path) -> None:
    """`folder` must be new: the SDK silently skips one that holds a checkpoint."""
    only_files = staticmethod(tarfile.data_filter)  # The SDK would unpack any path or link.
    try:
        with mock.patch.object(tarfile.TarFile, "extraction_filter", only_files):
            checkpoint.download(str(folder))
    except (
        storage_errors.MultipleDownloadsFailed,
        storage_errors.CheckpointStateException,
        storage_errors.NoDirectStorageAccess,
    ) as error:
        raise UserError(
            f"Checkpoint {checkpoint.uuid} cannot be downloaded: "
            f"{first_line(error.__cause__ or error)} Try `det checkpoint download` on it."
        ) from None
