"""`nlptrials.run`, which the `run` command calls too."""

import contextlib
import dataclasses
import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlptrials.config import objects
from nlptrials.config.document import Document, Overrides
from nlptrials.config.experiment import Experiment, load_experiment
from nlptrials.config.searcher import Searcher
from nlptrials.errors import UserError
from nlptrials.files import expanded

if TYPE_CHECKING:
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
    workers: int = 1,
    sampler: str | None = None,
    test: bool = False,
    engine: str = "local",
    sbatch: Sequence[str] = (),
    detach: bool = False,
    callbacks: Sequence["Callback"] = (),
) -> dict[str, Any]:
    """Train or search, and return what result.json holds, with the run's folder under `out`.

    `config` is a YAML file or a map. `overrides` is a map of dotted keys, or KEY=VALUE strings.
    The same call again resumes. `test` runs two steps and keeps nothing, on this machine.
    `engine` is local, slurm or ray. On Slurm, `sbatch` adds options, and `detach` returns at once,
    with the status `running`. `callbacks` are `nlptrials.Callback` objects.
    """
    experiment = load_experiment(config, overrides, _store_frames)
    searching = experiment.searcher.name != "single"
    if not searching and (sampler or (workers != 1 and not experiment.data.folds)):
        raise UserError(
            "--workers and --sampler apply to a search, and searcher.name is single. "
            "With data.folds, --workers runs the folds side by side. "
            "To train one model on several devices, use --slots."
        )
    _check_objects(experiment, callbacks, workers, slots, engine)
    # Imported only now, so that a bad config is refused at once.
    from nlptrials.engines.local import train
    from nlptrials.engines.remote import choose_cluster
    from nlptrials.engines.single import train_on
    from nlptrials.training.folds import Part

    cluster = choose_cluster(experiment, engine, device, slots, sbatch, detach)
    if test and cluster:
        raise UserError(f"--test runs on this machine. Leave out --engine {engine}.")
    if test:
        with tempfile.TemporaryDirectory() as scratch, objects.in_use(experiment.objects):
            brief = _shortened(experiment)
            part = Part(fold=1, max_rows=TEST_VALIDATION_ROWS) if brief.data.folds else None
            result = train(
                brief, Path(scratch), device=device, slots=slots, part=part, extras=False
            )
        return result.to_json() if result else {}
    folder = expanded(out) if out else _default_folder(config, overrides, experiment)
    with objects.in_use(experiment.objects):
        if searching or experiment.data.folds:
            from nlptrials.search.start import search

            result = search(
                experiment,
                folder,
                device=device,
                slots=slots,
                workers=workers,
                sampler=sampler,
                cluster=cluster,
                callbacks=callbacks,
            )
        elif cluster:
            result = train_on(cluster, experiment, folder)
        else:
            result = train(experiment, folder, device=device, slots=slots, callbacks=callbacks)
    return result.to_json() | {"out": str(folder)} if result else {}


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
    under_torchrun = os.environ.get("WORLD_SIZE", "1") != "1"  # Each rank has made its own.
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


def _shortened(experiment: Experiment) -> Experiment:
    """One trial that stops after two steps. It is checked as the whole one would be."""
    from nlptrials.training.plan import prepare

    prepare(experiment)
    kept = experiment.searcher.model_dump(include={"metric", "smaller_is_better"})
    searcher = Searcher(**kept, max_length={"batches": TEST_STEPS})
    limits = {
        "max_train_rows": TEST_STEPS * experiment.hyperparameters.global_batch_size,
        "max_unlabeled_rows": TEST_VALIDATION_ROWS,
        "max_validation_rows": TEST_VALIDATION_ROWS,
    }
    if experiment.data.folds:  # Fewer rows might not fill the folds. One fold is cut short instead.
        del limits["max_train_rows"]
    data = experiment.data.model_copy(update=limits)
    unwatched = experiment.trial({"callbacks": None})
    return dataclasses.replace(unwatched, data=data, searcher=searcher)


def _default_folder(config: Config, overrides: Overrides | None, experiment: Experiment) -> Path:
    """runs/NAME, with a suffix that tells one set of overrides from another."""
    name = (
        experiment.document.get("name", "run") if isinstance(config, Mapping) else Path(config).stem
    )
    name = re.sub(r"[^\w-]+", "-", str(name)).strip("-") or "run"
    if overrides or isinstance(config, Mapping):
        name += "-" + hashlib.sha256(repr(experiment.filled()).encode()).hexdigest()[:6]
    return Path("runs", name)
