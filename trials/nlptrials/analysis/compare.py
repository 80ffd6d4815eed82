"""Tests whether runs differ by more than noise, with a paired bootstrap over rows and seeds."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.searcher import smaller_is_better
from nlptrials.config.section import suggest
from nlptrials.console import progress
from nlptrials.data.examples import Schema
from nlptrials.errors import UserError
from nlptrials.files import expanded, read_record
from nlptrials.tasks import Task, task_for
from nlptrials.training.predictions import read_with_logits
from nlptrials.training.saved import trial_folder

RESAMPLES = 2000
ERROR_RATE = 0.05  # The chance that any line of the table calls noise a difference.


@dataclasses.dataclass(frozen=True)
class Scored:
    """One model's answers on the validation rows."""

    task: Task
    logits: NDArray[Any]  # One entry for each row.
    targets: NDArray[Any]
    rows_hash: int  # Of texts and label names, so that the order of the classes does not count.


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    metric: str
    seeds: Sequence[Scored]
    chosen_among: int = 1  # The settings that a search tried on these same rows.
    out_of_fold: bool = False


def compare(folders: Sequence[Path], metric: str | None = None) -> dict[str, Any]:
    """Compare each later run with the first."""
    if len(folders) < 2:
        raise UserError("compare needs two run folders or more: nlptrials compare RUN RUN...")
    runs = [read_run(expanded(folder)) for folder in folders]
    metric = metric or runs[0].metric
    for run in runs:
        _check_comparable(runs[0], run, metric)
    scores = [[s.task.metric(metric, s.logits, s.targets) for s in run.seeds] for run in runs]
    lines: list[dict[str, Any]] = [
        {
            "run": run.name,
            "seeds": len(values),
            "mean": statistics.fmean(values),
            "std": statistics.stdev(values) if len(values) > 1 else None,
        }
        for run, values in zip(runs, scores, strict=True)
    ]
    resampled = _bootstrap(runs, metric)
    tail = ERROR_RATE / (len(runs) - 1) / 2
    for line, draws in zip(lines[1:], resampled[1:], strict=True):
        low, high = np.quantile(draws - resampled[0], [tail, 1 - tail]).tolist()
        better = (high < 0) if smaller_is_better(metric) else (low > 0)
        line["difference"] = line["mean"] - lines[0]["mean"]
        line["interval"] = [low, high]
        line["verdict"] = "noise" if low <= 0 <= high else "better" if better else "worse"
    return {
        "metric": metric,
        "rows": len(runs[0].seeds[0].targets),
        **({"out_of_fold": True} if runs[0].out_of_fold else {}),
        "confidence": 1 - 2 * tail,
        "runs": lines,
        "warnings": _caveats(runs),
    }


def read_run(folder: Path) -> Run:
    if not (folder / "result.json").is_file():
        raise UserError(f"{folder} has no result.json. Name a folder that `nlptrials run` wrote.")
    result = read_record(folder / "result.json")
    if not (folder / "predictions.jsonl").is_file():
        raise UserError(
            f"{folder} has no predictions.jsonl (its status is {result.get('status')}). "
            "Repeat its `nlptrials run` command to finish it."
        )
    try:
        numbers = (result.get("seeds") or {}).get("trials", ())
        seeds = [_read_scored(trial_folder(folder, number)) for number in numbers]
        seeds = seeds or [_read_scored(folder)]
        tried = len(result.get("trials", ())) // len(seeds)
        return Run(str(folder), result["metric"], seeds, max(tried, 1), "folds" in result)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{folder}: result.json or predictions.jsonl is damaged ({error!r}). "
            "Restore it, or repeat the run in another folder."
        ) from None


def _read_scored(folder: Path) -> Scored:
    result, rows = read_record(folder / "result.json"), read_with_logits(folder)
    if len(rows) != result["rows"]["validation"]:
        raise ValueError(f"{len(rows)} predictions for {result['rows']['validation']} rows")
    task = task_for(Schema(**result["schema"]))
    rows = sorted(rows, key=_identity)  # So that the same rows in another order still pair up.
    logits, targets = task.saved_logits(rows), task.targets(rows)
    return Scored(task.tuned(logits, targets), logits, targets, hash(tuple(map(_identity, rows))))


def _identity(row: dict[str, Any]) -> str:
    gold = sorted(row["gold"], key=str) if isinstance(row["gold"], list) else row["gold"]
    return json.dumps([row["text"], row.get("pair"), gold])


def _check_comparable(first: Run, run: Run, metric: str) -> None:
    reference = first.seeds[0]
    for seed in run.seeds:
        if seed.rows_hash != reference.rows_hash:
            sizes = len(reference.targets), len(seed.targets)
            how = "{:,} and {:,} rows".format(*sizes)
            raise UserError(
                f"{first.name} and {run.name} were scored on different rows "
                f"({'their texts or labels differ' if sizes[0] == sizes[1] else how}), so their "
                "scores cannot be compared. Train both with the same `data` section."
            )
        if metric not in seed.task.metric_names:
            raise UserError(
                f"{run.name} has no metric {metric}. {suggest(metric, seed.task.metric_names)}"
            )
        ours, theirs = reference.task.schema.positive_label, seed.task.schema.positive_label
        if metric == "f1" and ours != theirs:
            raise UserError(
                f"{first.name} has the F1 of {ours!r}, and {run.name} that of {theirs!r}. "
                "Pass another metric, such as --metric f1_macro."
            )


def _bootstrap(runs: Sequence[Run], metric: str) -> NDArray[np.float64]:
    """Each run's mean score, [runs, resamples]. The runs share the rows of each resample."""
    random, size = np.random.default_rng(0), len(runs[0].seeds[0].targets)
    means = np.empty((len(runs), RESAMPLES))
    scorers = [[s.task.scorer(metric, s.logits, s.targets) for s in run.seeds] for run in runs]
    with progress("Resampling", RESAMPLES, "resamples") as counter:
        for resample in range(RESAMPLES):
            rows = random.integers(size, size=size)
            for index, run in enumerate(runs):
                # Drawing n of n seeds would understate the variance by (n - 1) / n.
                drawn = random.integers(len(run.seeds), size=max(len(run.seeds) - 1, 1))
                scores = {seed: scorers[index][seed](rows) for seed in set(drawn)}
                means[index, resample] = statistics.fmean(scores[seed] for seed in drawn)
            counter.update()
    return means


def _caveats(runs: Sequence[Run]) -> list[str]:
    caveats = [
        f"{run.name} is the best of {run.chosen_among} settings on these rows, which flatters it."
        for run in runs
        if run.chosen_among > 1
    ]
    if single := [run.name for run in runs if len(run.seeds) == 1]:
        caveats.append(
            f"One seed only for {', '.join(single)}: the interval leaves out the luck of the "
            "seed, often a point or more on a small task. A grid over `seed` measures it."
        )
    return caveats
