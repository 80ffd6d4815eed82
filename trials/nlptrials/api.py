"""`nlptrials.run`, which the `run` command calls too."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlptrials.config import objects
from nlptrials.config.document import Document, Overrides
from nlptrials.config.duration import Duration, seconds_in
from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import Searcher
from nlptrials.environment import world_size
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.runs.configs import open_config

if TYPE_CHECKING:
    from nlptrials.engines.remote import Cluster
    from nlptrials.recipe.plan import Plan
    from nlptrials.runs.result import Result
    from nlptrials.training.callbacks import Callback

Config = str | os.PathLike[str] | Mapping[str, Any]

TEST_STEPS = 2
TEST_VALIDATION_ROWS = 32
_RUNNING = threading.RLock()


@contextlib.contextmanager
def in_turn() -> Iterator[None]:
    """torch's random numbers and the plug-ins belong to the process, so threads take turns."""
    with _RUNNING:
        yield


@in_turn()
def run(
    config: Config,
    overrides: Overrides | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    slots: int | None = None,
    workers: int | None = None,
    sampler: str | None = None,
    test: bool = False,
    engine: str = "local",
    sbatch: Sequence[str] = (),
    detach: bool = False,
    callbacks: Sequence["Callback"] = (),
    time_limit: Duration | None = None,
) -> dict[str, Any]:
    """Train a model, or search its hyperparameters. The same call again resumes.

    Args:
        config: The path of an experiment YAML, or the same content as a map. Only `data` is
            needed: the recipe chooses whatever is left out.
        overrides: Changes to the config: a map of dotted keys, or KEY=VALUE strings.
        out: The run folder. By default it is under `runs/`, named after the config.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        slots: The number of ranks that train each model.
        workers: How many trials or folds train side by side. By default one, or for a search of
            a very small model on a CPU, one for each core.
        sampler: `tpe` draws a search's trials with Optuna's TPE, and not at random.
        test: Run two steps on this machine, and keep nothing.
        engine: Where the trials run: `local`, `slurm` or `ray`.
        sbatch: More options for Slurm, such as `["--partition=gpu"]`.
        detach: On Slurm, submit the jobs and return at once, with the status `running`.
        callbacks: `nlptrials.Callback` objects, which watch the run and may stop it.
        time_limit: Ends a search in time, with its best model: `"2h"`, seconds or a `timedelta`.

    Returns:
        What `result.json` holds, with the run folder under `out`. Under torchrun, every rank but
        the first gets an empty map.

    Raises:
        UserError: The config, the data or an option has a mistake.
        RunFailed: The loss diverged, a rank died, or memory ran out.

    Example:
        >>> result = nlptrials.run({"data": {"train": "reviews.csv"}}, out="runs/reviews")
        >>> result["metrics"]["accuracy"]
    """
    started = time.time()
    seconds = None if time_limit is None else seconds_in(time_limit)
    if seconds and detach:
        raise UserError(
            "With --detach, no command would be there to publish the best model in time. "
            "Leave out --detach or --time-limit."
        )
    experiment = open_config(config, overrides, _store_frames)
    if slots is not None and slots < 1:
        raise UserError(f"--slots is {slots}. Choose a number from 1 up.")
    _check_objects(experiment, callbacks, workers or 1, slots, engine)
    # Imported only now, so that a bad config is refused at once.
    from nlptrials.engines.remote import choose_cluster
    from nlptrials.runs.folder import RunFolder
    from nlptrials.search.space import check_space

    cluster = choose_cluster(experiment, engine, device, slots, sbatch, detach)
    if test and cluster:
        raise UserError(f"--test runs on this machine. Leave out --engine {engine}.")
    # torchrun's ranks train one model. A number of folds is refused later, with that reason.
    one_model = world_size() > 1 and not experiment.data.fold_count
    with objects.in_use(experiment.objects):
        if test:
            result = _try_out(check_space(experiment, one_model).plan, device, slots)
            return result.to_json() if result else {}
        folder = expanded(out) if out else _default_folder(config, overrides, experiment)
        checked = RunFolder(folder).plan(experiment, lambda each: check_space(each, one_model))
        searching = checked.experiment.searcher.is_search
        if not searching and (
            sampler or (workers not in (None, 1) and not checked.plan.corpus.folds)
        ):
            raise UserError(
                "--workers and --sampler apply to a search, and searcher.name is single. "
                "With data.folds, --workers runs the folds side by side. "
                "To train one model on several devices, use --slots."
            )
        if seconds and not searching:
            raise UserError(
                "--time-limit applies to a search, and searcher.name is single. Leave it out, or "
                "write a search with `nlptrials init --search`."
            )
        if searching or checked.trained_folds:
            from nlptrials.search.clock import TimeLimit
            from nlptrials.search.start import search

            result = search(
                checked,
                folder,
                device=device,
                slots=slots,
                workers=workers,
                sampler=sampler,
                cluster=cluster,
                callbacks=callbacks,
                time_limit=TimeLimit(seconds, started + seconds) if seconds else None,
            )
        else:
            result = _run_single(checked.plan, folder, device, slots, cluster, callbacks)
        if result and result.status == "completed" and experiment.data.slices:
            from nlptrials.engines.lifecycle import add_slices

            own_device = cluster.own_device if cluster else device
            result = add_slices(checked.plan, RunFolder(folder), result, own_device)
    return result.to_json() | {"out": str(folder)} if result else {}


def _run_single(
    plan: "Plan",
    folder: Path,
    device: str,
    slots: int | None,
    cluster: "Cluster | None",
    callbacks: Sequence["Callback"],
) -> "Result | None":
    """Each way imports only what it needs: a probe alone has no use for Determined."""
    plan.corpus.say_remarks()
    plan.say_remarks()
    if cluster:
        from nlptrials.engines.single import train_on

        return train_on(cluster, plan, folder)
    if plan.is_probe_alone:
        from nlptrials.engines.probe_alone import fit_probe

        return fit_probe(plan, folder, device, callbacks=callbacks)
    from nlptrials.engines.local import train

    return train(plan, folder, device=device, slots=slots, callbacks=callbacks)


def _check_objects(
    experiment: Experiment, callbacks: Any, workers: int, slots: int | None, engine: str
) -> None:
    """An object lives in this process, and no other can import it."""
    from nlptrials.training.callbacks import Callback

    if not isinstance(callbacks, list | tuple) or not all(
        isinstance(each, Callback) for each in callbacks
    ):
        raise UserError(
            f"callbacks is {callbacks!r}. Give a list of nlptrials.Callback objects, as in "
            "[MyCallback()]. Names, such as mlflow, go in hyperparameters.callbacks."
        )
    under_torchrun = world_size() > 1  # Each rank has made its own.
    ranks = 1 if under_torchrun else slots or experiment.harness.slots_per_trial
    one_process = {"workers=1": workers <= 1, "slots=1": ranks <= 1}
    one_process['engine="local"'] = engine == "local"
    names = [objects.name_of(each) for each in (*experiment.objects, *callbacks)]
    if names and not all(one_process.values()):
        options = ", ".join(option for option, holds in one_process.items() if not holds)
        raise UserError(
            f"Other processes would train, and cannot reach the objects passed to this one: "
            f"{', '.join(names)}. Pass {options}, or move them to a file that "
            "hyperparameters.plugins names. There, a metric is a method of a task."
        )


def _store_frames(data: Document) -> Document:
    splits = (data.get(key, "") for key in ("train", "validation", "test"))
    if all(isinstance(split, str | int | float | os.PathLike) for split in splits):
        return data
    from nlptrials.data.user_files import store_frames  # Slow to import.

    return store_frames(data)


def _try_out(whole: "Plan", device: str, slots: int | None) -> "Result | None":
    """Train a checked trial for two steps, on a few of its rows."""
    from nlptrials.engines.local import train
    from nlptrials.recipe.plan import prepare
    from nlptrials.search.folds import fold_plan

    whole.corpus.say_remarks()
    whole.say_remarks()
    experiment = whole.experiment.with_settings({"callbacks": None})
    kept = experiment.searcher.model_dump(include={"metric", "smaller_is_better"})
    searcher = Searcher(**kept, max_length={"batches": TEST_STEPS})
    limits = {"max_unlabeled_rows": TEST_VALIDATION_ROWS}
    if not whole.corpus.folds:  # Fewer rows might not fill them, so one fold is cut short instead.
        limits["max_train_rows"] = TEST_STEPS * whole.settings.global_batch_size
        limits["max_validation_rows"] = TEST_VALIDATION_ROWS
    plan = prepare(dataclasses.replace(experiment.with_data(limits), searcher=searcher))
    if plan.corpus.folds:
        plan = fold_plan(plan, 1, max_rows=TEST_VALIDATION_ROWS)
    with tempfile.TemporaryDirectory() as scratch:
        return train(plan, Path(scratch), device=device, slots=slots, extras=False)


def _default_folder(config: Config, overrides: Overrides | None, experiment: Experiment) -> Path:
    from nlptrials.runs.naming import default_folder

    if isinstance(config, Mapping):
        return default_folder(str(experiment.document.get("name", "run")), experiment, True)
    return default_folder(Path(config).stem, experiment, bool(overrides))
