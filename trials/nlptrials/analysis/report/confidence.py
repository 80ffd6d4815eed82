"""The report's charts of result.json's `confidence`."""

from collections.abc import Iterator

from nlptrials.analysis.report.charts import Chart, Series, chart, linear
from nlptrials.analysis.report.curves import Record


def confidence_charts(figures: Record | None) -> Iterator[Chart]:
    if figures:
        yield _reliability(figures)
        yield _precision(figures)


def _reliability(figures: Record) -> Chart:
    bins = figures["reliability"]
    points = [(each["confidence"], each["right"]) for each in bins]
    series = [
        Series([(0, 0), (1, 1)], "baseline", "calibrated"),
        Series(points, "completed", "this model"),
    ]
    legend = [(one.style, one.title) for one in series]
    series += [
        Series([], "completed", f"{each['count']:,} in this bin", marks=[point])
        for each, point in zip(bins, points, strict=True)
    ]
    return chart("Reliability", linear("probability", (0, 1)), "share right", series, legend=legend)


def _precision(figures: Record) -> Chart:
    points = [(each["coverage"], each["precision"]) for each in figures["curve"]]
    series = [
        Series(points, "completed", "the surest rows", marks=points if len(points) < 3 else ())
    ]
    if target := figures.get("target_precision"):
        series.append(Series([(0, target), (1, target)], "baseline", "target"))
    if figures.get("precision") is not None:
        reached = (figures["coverage"], figures["precision"])
        series.append(Series([], "best", "accepted", marks=[reached]))
    legend = [(one.style, one.title) for one in series]
    axis = linear("coverage: the share of rows that are answered", (0, 1))
    return chart("Precision against coverage", axis, "precision", series, legend=legend)
