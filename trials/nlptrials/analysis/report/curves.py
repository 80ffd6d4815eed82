"""The report's charts of one run's training, and of a search's trials."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nlptrials.analysis.report import charts
from nlptrials.analysis.report.charts import Axis, Chart, Point, Series, chart, finite
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result

CURVE_POINTS = 300
TRIAL_STYLES = {"failed": "failed", "stopped": "stopped", "completed": "completed", "best": "kept"}

Record = Mapping[str, Any]  # A part of a result, such as one of its trials.


def _history(result: Result, metric: str) -> Sequence[Point]:
    history = result.history or []
    points = finite((entry["step"], entry["metrics"].get(metric)) for entry in history)
    return charts.thin(points, CURVE_POINTS)


def _validation(result: Result, points: Sequence[Point]) -> Series:
    return Series(points, "completed", result.scored_on, marks=points if len(points) < 40 else ())


def _over_steps(title: str, y: str, series: Sequence[Series]) -> Chart:
    return chart(title, "step", y, series, legend=[(one.style, one.title) for one in series])


def training_charts(result: Result) -> Iterator[Chart]:
    metric, steps = result.metric, result.train_loss or []
    if scores := _history(result, metric):
        best = finite([(result.best_step, result.metrics.get(metric))])
        series = [_validation(result, scores), Series([], "best", "best step", marks=best)]
        for name, baseline in (result.baselines or {}).items():
            value = baseline["metrics"].get(metric)
            if line := finite([(0, value), (result.steps, value)]):
                title = result.baseline_title(name)
                series.append(Series(line, f"baseline {name}", title))
        yield _over_steps(f"{result.scored_on.capitalize()} {metric}", metric, series)
    train = finite((entry["step"], entry["loss"]) for entry in steps)
    if (losses := _history(result, "loss")) or train:
        training = Series(train, "train", "training", marks=train if len(train) == 1 else ())
        yield _over_steps("Loss", "loss", [training, _validation(result, losses)])
    rates = finite((entry["step"], entry["learning_rate"]) for entry in steps)
    if len(rates) > 1:
        yield chart("Learning rate", "step", "", [Series(rates, "train")])


def trial_charts(result: Result, folder: RunFolder) -> Iterator[Chart]:
    """Every trial's curve, marked where it ended, and its score against each hyperparameter."""
    metric, search = result.metric, result.search
    if not (search and result.trials):
        return
    # The winner is drawn last, on top.
    trials = sorted(result.trials, key=lambda trial: trial["number"] == search["best_trial"])
    scored = [trial for trial in trials if trial["metrics"].get(metric) is not None]
    if not scored:
        return
    styles = {trial["number"]: trial["status"] for trial in trials} | {search["best_trial"]: "best"}
    legend = [(style, text) for style, text in TRIAL_STYLES.items() if style in styles.values()]

    def series(trial: Record, points: Sequence[Point], marks: Sequence[Point]) -> Series:
        title = f"trial {trial['number']}: {trial['status']} at step {trial['steps']}"
        return Series(points, styles[trial["number"]], title, marks=marks)

    lines = []
    for trial in trials:
        points = _history(folder.trial(trial["number"]).result() or Result(), metric)
        lines.append(series(trial, points, points[-1:]))
    stops = sorted({trial["steps"] for trial in trials if trial["status"] == "stopped"})
    yield chart(
        "Every trial", "step", f"{result.scored_on} {metric}", lines, legend=legend, rules=stops[:8]
    )
    for name, searched in search["space"].items():
        shown = [
            trial for trial in scored if _can_place(searched, trial["hyperparameters"].get(name))
        ]
        if not shown:
            continue
        values = [trial["hyperparameters"].get(name) for trial in shown]
        axis, places = _place(name, searched, values)
        dots = [
            series(trial, [], [(place, trial["metrics"][metric])])
            for trial, place in zip(shown, places, strict=True)
        ]
        yield chart(f"Best {metric} by {name}", axis, metric, dots, legend=legend)


def _can_place(searched: Record, value: Any) -> bool:
    """The recipe may leave a setting unset, or at zero."""
    if searched["type"] == "categorical":
        return True
    return isinstance(value, int | float) and (value > 0 or searched["type"] != "log")


def _place(name: str, searched: Record, values: Sequence[Any]) -> tuple[Axis, list[float]]:
    if searched["type"] == "log":
        places = [math.log10(value) for value in values]
        return charts.logarithmic(name, places), places
    if searched["type"] != "categorical":
        return charts.linear(name, values, whole=searched["type"] == "int"), list(values)
    numbers = all(isinstance(value, int | float) for value in values)
    names = list(dict.fromkeys(map(str, sorted(values, key=None if numbers else str))))
    return charts.choices(name, names), [names.index(str(value)) for value in values]
