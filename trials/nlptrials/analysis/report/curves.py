"""The report's charts of one run's training, and of a search's trials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nlptrials.analysis.report.charts import (
    Axis,
    Chart,
    Point,
    Series,
    chart,
    choices,
    finite,
    linear,
    logarithmic,
    thin,
)
from nlptrials.training.saved import BASELINES

CURVE_POINTS = 300
TRIAL_STYLES = (("failed", "failed"), ("stopped", "stopped"), ("completed", "completed"))

Record = Mapping[str, Any]  # A result.json, or one of its trials.


def _history(history: Sequence[Record], metric: str) -> Sequence[Point]:
    points = finite((entry["step"], entry["metrics"].get(metric)) for entry in history)
    return thin(points, CURVE_POINTS)


def training_charts(result: Record) -> list[Chart]:
    metric, history = result["metric"], result.get("history") or []
    steps = result.get("train_loss") or []
    scores, losses = _history(history, metric), _history(history, "loss")
    best = finite([(result.get("best_step"), (result.get("metrics") or {}).get(metric))])
    series = [
        Series(scores, "completed", "validation", marks=scores if len(scores) < 40 else ()),
        Series([], "best", "best step", marks=best),
    ]
    legend = [("completed", "validation"), ("best", "best step")]
    for name, baseline in (result.get("baselines") or {}).items():
        value, title = baseline["metrics"].get(metric), BASELINES.get(name, name)
        if line := finite([(0, value), (result["steps"], value)]):
            series.append(Series(line, f"baseline {name}", title))
            legend.append((f"baseline {name}", title))
    train = finite((entry["step"], entry["loss"]) for entry in steps)
    rates = finite((entry["step"], entry["learning_rate"]) for entry in steps)
    both = [
        Series(train, "train", "training", marks=train if len(train) == 1 else ()),
        Series(losses, "completed", "validation", marks=losses if len(losses) < 40 else ()),
    ]
    names = [("train", "training"), ("completed", "validation")]
    charts = (
        [chart(f"Validation {metric}", "step", metric, series, legend=legend)] if scores else []
    )
    if train or losses:
        charts.append(chart("Loss", "step", "loss", both, legend=names))
    if len(rates) > 1:
        charts.append(chart("Learning rate", "step", "", [Series(rates, "train")]))
    return charts


def trial_charts(result: Record, histories: Mapping[int, Sequence[Record]]) -> list[Chart]:
    """Every trial's curve, marked where it ended, and its score against each hyperparameter."""
    metric, search = result["metric"], result["search"]
    # The winner is drawn last, on top.
    trials = sorted(result["trials"], key=lambda trial: trial["number"] == search["best_trial"])
    styles = {trial["number"]: trial["status"] for trial in trials} | {search["best_trial"]: "best"}
    legend = [entry for entry in (*TRIAL_STYLES, ("best", "kept")) if entry[0] in styles.values()]

    def series(trial: Record, points: Sequence[Point], marks: Sequence[Point]) -> Series:
        title = f"trial {trial['number']}: {trial['status']} at step {trial['steps']}"
        return Series(points, styles[trial["number"]], title, marks=marks)

    curves = [(trial, _history(histories[trial["number"]], metric)) for trial in trials]
    lines = [series(trial, points, points[-1:]) for trial, points in curves]
    stops = sorted({trial["steps"] for trial in trials if trial["status"] == "stopped"})
    charts = [chart("Every trial", "step", metric, lines, legend=legend, rules=stops[:8])]
    scored = [trial for trial in trials if trial["metrics"].get(metric) is not None]
    for name, searched in search["space"].items():
        axis, places = _place(
            name, searched, [trial["hyperparameters"].get(name) for trial in scored]
        )
        dots = [
            series(trial, [], [(place, trial["metrics"][metric])])
            for trial, place in zip(scored, places, strict=True)
        ]
        charts.append(chart(f"Best {metric} by {name}", axis, metric, dots, legend=legend))
    return charts if scored else []


def _place(name: str, searched: Record, values: Sequence[Any]) -> tuple[Axis, list[float]]:
    if searched["type"] == "log":
        places = [math.log10(value) for value in values]
        return logarithmic(name, places), places
    if searched["type"] != "categorical":
        return linear(name, values, whole=searched["type"] == "int"), list(values)
    numbers = all(isinstance(value, int | float) for value in values)
    names = list(dict.fromkeys(map(str, sorted(values, key=None if numbers else str))))
    return choices(name, names or [""]), [names.index(str(value)) for value in values]
