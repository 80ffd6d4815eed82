"""Writes report.html, one file that opens with no network. The template escapes all its text."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from nlptrials import pages
from nlptrials.analysis.report.confidence import confidence_charts
from nlptrials.analysis.report.curves import Record, training_charts, trial_charts
from nlptrials.analysis.report.predictions import Findings, findings
from nlptrials.analysis.report.shading import Shading
from nlptrials.data.examples import Schema
from nlptrials.files import write_text
from nlptrials.io.tables.cells import listing
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_predictions, read_with_logits
from nlptrials.runs.result import Result
from nlptrials.runs.scores_text import (
    confidence_lines,
    interval_text,
    score_text,
    seen_rows_line,
    shown_metrics,
    verdict_line,
    weak_slice_lines,
)
from nlptrials.runs.search_text import kept_line, recipe_line, time_left
from nlptrials.tasks import Task, task_for


def write_report(out: Path, shading: Shading | None = None) -> None:
    """Write the report of a run or a search, from what its folder holds.

    With `shading`, a model runs too, to weigh the words of the mistakes.
    """
    folder = RunFolder(out)
    result = folder.result()
    assert result is not None
    warnings = [result.error, *result.warnings] if result.error else result.warnings
    verdict = verdict_line(result)
    if verdict:  # Its warning, which has the advice, becomes the headline.
        verdict = next((line for line in warnings if line.startswith(verdict)), verdict)
    predictions = folder.headline_predictions(result)
    found = _findings(predictions, result, with_logits=shading is not None)
    shaded_by = None
    if shading and found and found.mistakes and folder.has_model and _task(result).explains:
        mistakes, shaded_by = shading.applied(found.mistakes, folder, result)
        found = dataclasses.replace(found, mistakes=mistakes)
    text = _template().render(
        result=result,
        name=result.name or out.resolve().name,
        status=result.to_json()["status"],
        metric=result.metric,
        metrics=result.metrics,
        folds=result.folds,
        scored_on=result.scored_on,
        rows_line=_rows_line(result),
        seen_rows=result.seen_rows and seen_rows_line(result.seen_rows, bool(result.folds)),
        labels=(result.schema or {}).get("labels", ()),
        search=result.search,
        time_left=time_left(result.search or {}),
        recipe_line=recipe_line(result),
        kept_line=kept_line(result),
        seeds=result.seeds,
        verdict=verdict,
        warnings=[line for line in warnings if line != verdict],
        scores=_scores(result),
        distillation=result.distillation,
        training_charts=list(training_charts(result)) if result.steps else [],
        trial_charts=list(trial_charts(result, folder)),
        headline=result.headline_split,
        intervals=result.intervals or {},
        confidence_lines=confidence_lines(result.confidence, result.headline_split),
        confidence_charts=list(confidence_charts(result.confidence)),
        predictions_file=predictions.name,
        findings=found,
        shaded_by=shaded_by,
        weak_slice_lines=weak_slice_lines(result),
        sections=_sections(folder, result),
    )
    write_text(folder.report, text.encode(errors="replace").decode())


def _rows_line(result: Result) -> str:
    names = {"out_of_scope": "out of scope", "pool": "unlabelled"}
    parts = [f"{count:,} {names.get(split, split)}" for split, count in result.rows.items()]
    if not parts:
        return ""
    if not result.folds:
        return f"Rows: {', '.join(parts)}."
    parts.insert(1, f"{result.scored_rows('validation'):,} of them scored out of fold")
    line = f"Rows: {', '.join(parts)}. The final model trained on every training row."
    if result.steps:
        line += f" Its step was chosen on all {len(result.folds)} folds together."
    return line


def _template() -> jinja2.Template:
    return pages.template(
        Path(__file__).with_name("report.html"),
        score=score_text,
        setting=_setting,
        answer=_answer,
        clip=_clip,
        count="{:,}".format,
        interval=interval_text,
        listing=listing,
        with_code=_with_code,
    )


def _with_code(sentence: str) -> Markup:
    """A message puts commands and keys in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(Markup.escape(sentence))))


def _answer(value: Any) -> str:
    """A label is never cut, as two may differ only at their ends."""
    if isinstance(value, list):
        return ", ".join(map(_answer, value)) or "(none)"
    return (value if isinstance(value, str) else _setting(value)) or "(none)"


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return _clip(", ".join(map(_setting, value))) or "(none)"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return _clip(str(value))


def _clip(text: str, most: int = 400) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _scores(result: Result) -> dict[str, Record]:
    """For each split, a table of the model's scores beside those of its seeds and baselines."""
    model = f"trial {result.search['best_trial']}" if result.search else "this model"
    splits = {}
    if result.test_metrics:
        splits["test"] = {model: result.test_metrics, **_baselines(result, "test_metrics")}
    if result.metrics:
        splits[result.held_out_title] = _held_out_lines(result, model)
    tables: dict[str, Record] = {}
    for split, lines in splits.items():
        tables[split] = {
            "columns": shown_metrics(lines[model], result.metric, each_type=False),
            "lines": lines,
            "with_intervals": None if tables else model,
        }
    return tables


def _held_out_lines(result: Result, model: str) -> dict[str, Record]:
    lines: dict[str, Record] = {}
    if result.seeds:
        lines[f"mean of {len(result.seeds['trials'])} seeds"] = result.seeds["mean"]
        lines["standard deviation"] = result.seeds["std"]
    lines[model] = result.metrics
    if result.distillation:
        lines["teacher"] = result.distillation["teacher"]["metrics"]
    lines |= _baselines(result, "metrics")
    for fold in result.folds or ():
        lines[f"fold {fold['fold']}: {fold['rows']['validation']:,} rows"] = fold["metrics"]
    return lines


def _baselines(result: Result, key: str) -> dict[str, Record]:
    baselines = (result.baselines or {}).items()
    return {result.baseline_title(name): each[key] for name, each in baselines if each.get(key)}


def _findings(predictions: Path, result: Result, with_logits: bool) -> Findings | None:
    if not (predictions.exists() and result.schema):
        return None
    if result.search and result.baselines is None:  # It has gone on, and they are another trial's.
        return None
    read = read_with_logits if with_logits else read_predictions
    rows = read(predictions.parent, predictions.name)
    return findings(rows, _task(result)) if rows else None


def _task(result: Result) -> Task:
    return task_for(Schema.from_json(result.schema or {}))


def _sections(folder: RunFolder, result: Result) -> dict[str, Record]:
    experiment = folder.experiment() or {}
    speed = {"train_seconds": result.train_seconds, "rows_per_second": result.rows_per_second}
    if result.search:
        speed["train_seconds, all trials"] = result.search["train_seconds"]
    return {
        "Hyperparameters": result.hyperparameters,
        "Data": experiment.get("data") or {},
        "Searcher": experiment.get("searcher") or {},
        "Speed": speed | (result.compute or {}),
        "Versions": result.versions or {},
    }
