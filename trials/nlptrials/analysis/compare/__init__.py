"""Tests whether models differ by more than noise, with a paired bootstrap over rows and seeds."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.analysis.compare.classes import worse_classes
from nlptrials.analysis.compare.scored import Comparison, Run
from nlptrials.analysis.compare.slices import slices_of, worse_slices
from nlptrials.analysis.intervals import Units
from nlptrials.config.searcher import smaller_is_better
from nlptrials.config.section import suggest
from nlptrials.console import progress
from nlptrials.data.labels import find_label
from nlptrials.errors import UserError
from nlptrials.tasks.held_out import Scored

QUANTILE_RESAMPLES = 2000
ERROR_RATE = 0.05  # The chance that any line of the table calls noise a difference.
UNSEEN_ROWS = 3  # The rule of three: n rows can show no sign of a fault in 3 of every n.


def compare(
    comparison: Comparison,
    metric: str | None = None,
    margin: float | None = None,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Compare each later run with the first. `by` are columns whose slices are compared too."""
    runs = comparison.runs
    slices = slices_of(runs, by) if by else []
    slice_metric = runs[0].seeds[0].task.slice_metric
    metric, rows = metric or runs[0].metric, runs[0].seeds[0].rows
    for run in runs:
        _check_metric(runs[0], run, metric)
    known = (run.seeds[0].rows.groups for run in runs)
    groups = next((each for each in known if each is not None), rows.copies)
    units = Units(len(rows), groups)
    lines, resampled = [_line(run, metric) for run in runs], _bootstrap(runs, metric, units)
    tail, warnings = ERROR_RATE / (len(runs) - 1) / 2, list(comparison.caveats)
    unseen = _unseen_fall(runs[0].seeds[0], metric, units)
    if not units.shows_spread:
        warnings.append("The rows are all one text or group, so they can tell no runs apart.")
    for line, draws in zip(lines[1:], resampled[1:], strict=True):
        low, high = np.quantile(draws - resampled[0], [tail, 1 - tail]).tolist()
        least_gain = -high if smaller_is_better(metric) else low
        line["difference"] = line["mean"] - lines[0]["mean"]
        line["interval"] = [low, high]
        line["verdict"] = "better" if least_gain > 0 else "worse"
        if low <= 0 <= high or not units.shows_spread:
            line["verdict"] = "noise"
        if margin is not None:
            seems_no_worse = least_gain >= -margin and units.shows_spread
            too_few = seems_no_worse and unseen > 0 and line["difference"] - unseen < -margin
            line["no_worse"] = seems_no_worse and not too_few
            if too_few:
                warnings.append(
                    f"{metric} rests on too few rows. They can hide a further fall of {unseen:.2g} "
                    f"by chance, which the interval of {line['run']} does not show. Add rows, "
                    "most of all for any rare label, or widen the margin."
                )
    if runs[0].seeds[0].task.schema.labels:
        for line, classes in zip(lines[1:], worse_classes(runs[0], runs[1:], units), strict=True):
            line["worse_classes"] = classes
    if by:
        for line, run in zip(lines[1:], runs[1:], strict=True):
            _check_metric(runs[0], run, slice_metric)
            line["worse_slices"] = worse_slices(runs[0], run, slices, slice_metric, groups)
    return {
        "metric": metric,
        **({"slice_metric": slice_metric} if by else {}),
        "rows": len(rows),
        **(comparison.seen.to_json() if comparison.seen else {}),
        "scored_on": comparison.scored_on,
        **({"out_of_fold": True} if comparison.out_of_fold else {}),
        **({"groups": len(units)} if len(units) < len(rows) else {}),
        **({} if margin is None else {"margin": margin}),
        "confidence": 1 - 2 * tail,
        "runs": lines,
        "warnings": warnings,
    }


def _line(run: Run, metric: str) -> dict[str, Any]:
    scores = [seed.task.metric(metric, seed.logits, seed.rows.gold) for seed in run.seeds]
    return {
        "run": run.name,
        "seeds": len(scores),
        "mean": statistics.fmean(scores),
        "std": statistics.stdev(scores) if len(scores) > 1 else None,
    }


def _check_metric(first: Run, run: Run, metric: str) -> None:
    reference = first.seeds[0].task.schema
    for seed in run.seeds:
        if metric not in seed.task.metric_names:
            raise UserError(
                f"{run.name} has no metric {metric}. {suggest(metric, seed.task.metric_names)}"
            )
        if metric != "f1" or len(reference.labels) != 2 or not seed.task.labels_whole_texts:
            continue
        ours, theirs = (s.positive_label or s.labels[1] for s in (reference, seed.task.schema))
        if find_label(reference, ours) != find_label(reference, theirs):
            raise UserError(
                f"{first.name} has the F1 of {ours!r}, and {run.name} that of {theirs!r}. "
                "Pass another metric, such as --metric f1_macro."
            )


def _bootstrap(runs: Sequence[Run], metric: str, units: Units) -> NDArray[np.float64]:
    """Each run's mean score, [runs, resamples]. The runs share the rows of each resample."""
    random, means = np.random.default_rng(0), np.empty((len(runs), QUANTILE_RESAMPLES))
    scorers = [[s.task.scorer(metric, s.logits, s.rows.gold) for s in run.seeds] for run in runs]
    with progress("Resampling", QUANTILE_RESAMPLES, "resamples") as counter:
        for resample in range(QUANTILE_RESAMPLES):
            rows = units.rows_of(random.integers(len(units), size=len(units)))
            for index, run in enumerate(runs):
                # Drawing n of n seeds would understate the variance by (n - 1) / n.
                drawn = random.integers(len(run.seeds), size=max(len(run.seeds) - 1, 1))
                scores = {seed: scorers[index][seed](rows) for seed in set(drawn)}
                means[index, resample] = statistics.fmean(scores[seed] for seed in drawn)
            counter.update()
    return means


def _unseen_fall(reference: Scored, metric: str, units: Units) -> float:
    """For a score of right and wrong answers. Where two runs agree, resampling finds no spread."""
    task, trials = reference.task, float(len(units))
    if task.gives_value or not math.isfinite(task.metric_range(metric)[1]):
        return 0.0
    supports = task.supports(reference.logits, reference.rows.gold)
    if metric in supports:
        trials = min(units.worth(supports[metric]), trials)
    return UNSEEN_ROWS / max(trials, UNSEEN_ROWS)
