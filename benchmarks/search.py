"""Times a whole search beside `Trainer.hyperparameter_search` with Optuna, in turns.

python benchmarks/search.py grid [--repeats 3] [--workers 1]
python benchmarks/search.py pruned
python benchmarks/search.py unpruned

All train the tiny BERT on MRPC. `grid` is eight trials of one epoch. `pruned` is
experiments/mrpc_search.yaml, beside the same settings under Optuna's pruner. `unpruned` is that
file as a random search, which draws the same settings, and has no peer. NLPTRIALS_DATA names the
folder that holds MRPC.
"""

import argparse
import csv
import dataclasses
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cases import TINY_BERT
from figures import hardware, spread
from nlptrials.cli.output import print_table
from nlptrials.config.data import DataConfig
from nlptrials.config.document import override, read_document
from nlptrials.config.experiment import load_experiment
from nlptrials.data.corpus import load_corpus
from nlptrials.io.cache import Cache
from nlptrials.io.hub import model_folder
from nlptrials.models.devices import choose_device, fastest_precision
from nlptrials.search.draws import draw
from nlptrials.search.ledger import Trial

HERE = Path(__file__).resolve().parent
SHIPPED = read_document(HERE.parent / "experiments" / "mrpc_search.yaml")
GRID = {
    "data": {"task": "mrpc"},
    "hyperparameters": {
        "model_name_or_path": TINY_BERT,
        "epochs": 1,
        "learning_rate": {"type": "categorical", "vals": [5e-5, 1e-4, 3e-4, 5e-4]},
        "global_batch_size": {"type": "categorical", "vals": [16, 32]},
    },
    "searcher": {"name": "grid", "metric": "accuracy", "smaller_is_better": False},
}
UNPRUNED = override(
    SHIPPED,
    {
        "searcher": {"name": "random", "max_trials": SHIPPED["searcher"]["max_trials"]},
        "searcher.metric": "accuracy",
        "searcher.smaller_is_better": False,
        "hyperparameters.num_training_steps": SHIPPED["searcher"]["max_time"],
        "hyperparameters.validation_steps": load_experiment(SHIPPED).searcher.rungs()[:-1],
    },
)
Validation = tuple[float, int, int, float]  # When, the trial, the step, and the accuracy.


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float  # Of the whole command.
    scores: list[tuple[float, float]]  # The seconds until each validation, and its accuracy.
    steps: int

    @property
    def best(self) -> float:
        return max(score for _, score in self.scores)

    def seconds_to(self, wanted: float) -> float:
        return next(seconds for seconds, score in self.scores if score >= wanted - 1e-6)


def model() -> str:
    """A folder, so that neither side asks the hub."""
    return str(model_folder(TINY_BERT, Cache.open("shared")))


def timed(arguments: list[str], folder: Path, read: Callable[[Path], list[Validation]]) -> Timing:
    started = time.time()
    variables = os.environ | {"NLPTRIALS_CACHE": str(folder / "cache")}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=variables)
    seconds = time.time() - started
    if done.returncode:
        sys.exit(done.stderr)
    lines = sorted(read(folder))
    steps = {trial: step for _, trial, step, _ in lines}
    return Timing(seconds, [(at - started, score) for at, *_, score in lines], sum(steps.values()))


def our_validations(folder: Path) -> list[Validation]:
    found = []
    for curves in folder.glob("run/trials/*/tensorboard"):
        for each in EventAccumulator(str(curves)).Reload().Scalars("validation/accuracy"):
            found.append((each.wall_time, int(curves.parent.name), each.step, each.value))
    return found


def their_validations(folder: Path) -> list[Validation]:
    return [json.loads(line) for line in (folder / "scores.jsonl").read_text().splitlines()]


def ours(config: dict[str, Any], folder: Path, workers: int | None = None) -> Timing:
    """With an empty cache, so it tokenises too."""
    config = override(config, {"hyperparameters.model_name_or_path": model()})
    (folder / "search.yaml").write_text(json.dumps(config))
    options = ["--out", "run", *(["--workers", str(workers)] if workers else [])]
    return timed(["-m", "nlptrials", "run", "search.yaml", *options], folder, our_validations)


def theirs(config: dict[str, Any], folder: Path) -> Timing:
    """On the same rows, with the same settings in the same order."""
    corpus = load_corpus(DataConfig(task="mrpc"), Cache.open("shared"))
    for name, rows in (("train", corpus.train), ("dev", corpus.validation)):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            lines = zip(*(c.to_pylist() for c in rows.texts), rows.gold.tolist(), strict=True)
            csv.writer(file).writerows([["text", "pair", "label"], *lines])
    experiment = load_experiment(config)
    searcher, trials = experiment.searcher, list[Trial]()
    while len(trials) < searcher.trial_count(experiment.space):
        trials.append(draw(experiment, trials, "random"))
    job: dict[str, Any] = {"model": model(), "trials": [trial.values for trial in trials]}
    job |= {"rungs": searcher.rungs(), "divisor": searcher.divisor}
    device = choose_device("auto")
    job |= {"device": device.type, "precision": fastest_precision(device)}
    (folder / "job.json").write_text(json.dumps(job))
    return timed([str(HERE / "trainer_search.py"), "job.json"], folder, their_validations)


def main() -> None:
    configs = {"grid": GRID, "pruned": SHIPPED, "unpruned": UNPRUNED}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=configs)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--workers", type=int, help="Also time ours with so many.")
    options = parser.parse_args()
    sides: dict[str, Callable[[dict[str, Any], Path], Timing]] = {"ours": ours}
    if options.workers:
        sides[f"ours, --workers {options.workers}"] = functools.partial(
            ours, workers=options.workers
        )
    if options.case != "unpruned":
        sides["Trainer"] = theirs
    timings: dict[str, list[Timing]] = {name: [] for name in sides}
    for repeat in range(options.repeats):
        for name in reversed(sides) if repeat % 2 else sides:
            with tempfile.TemporaryDirectory() as folder:
                timings[name].append(sides[name](configs[options.case], Path(folder)))
            print(name, f"{timings[name][-1].seconds:.1f} s", file=sys.stderr, flush=True)
    common = min(each.best for own in timings.values() for each in own)
    rows = [
        [
            name,
            f"{statistics.median(each.seconds for each in own):.0f}",
            f"{own[0].steps:,}",
            own[0].best,
            f"{statistics.median(each.seconds_to(each.best) for each in own):.0f}",
            f"{statistics.median(each.seconds_to(common) for each in own):.0f}",
        ]
        for name, own in timings.items()
    ]
    print(f"{hardware('auto')}, median of {options.repeats}")
    print_table(["", "seconds", "steps", "best", "seconds to it", f"to {common:.4f}"], rows)
    seconds = {name: [each.seconds for each in own] for name, own in timings.items()}
    if peer := seconds.pop("Trainer", None):
        for name, own in seconds.items():
            print(f"Times as fast, {name}: {spread(peer, own)}")


if __name__ == "__main__":
    main()
