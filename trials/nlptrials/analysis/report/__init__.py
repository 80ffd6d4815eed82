"""Writes report.html, one file that opens with no network. The template escapes all its text."""

from pathlib import Path
from typing import Any

import jinja2

from nlptrials.analysis.report.confidence import confidence_charts
from nlptrials.analysis.report.curves import Record, scored_on, training_charts, trial_charts
from nlptrials.analysis.report.predictions import Findings, findings
from nlptrials.config.document import read_document
from nlptrials.data.examples import Schema
from nlptrials.files import read_record, write_text
from nlptrials.tasks import task_for
from nlptrials.training.saved import baseline_titles, read_predictions
from nlptrials.training.scores_text import confidence_lines, interval_text

TEST_PREDICTIONS = "test_predictions.jsonl"


def write_report(folder: Path) -> None:
    """Write `report.html` beside the `result.json` of a run or a search."""
    result = read_record(folder / "result.json")
    tested = bool(result.get("test_metrics"))
    headline = "test" if tested else scored_on(result)
    shows_test = tested and (folder / TEST_PREDICTIONS).exists()
    text = _template().render(
        result=result,
        name=result.get("name") or folder.resolve().name,
        metric=result["metric"],
        metrics=result.get("metrics"),
        folds=result.get("folds"),
        scored_on=scored_on(result),
        rows=result.get("rows", {}),
        labels=result.get("schema", {}).get("labels", ()),
        search=result.get("search"),
        seeds=result.get("seeds"),
        warnings=[*filter(None, [result.get("error")]), *result.get("warnings", ())],
        scores=_scores(result),
        distillation=result.get("distillation"),
        training_charts=list(training_charts(result)) if result.get("steps") else [],
        trial_charts=trial_charts(result, folder) if "search" in result else [],
        headline=headline,
        intervals=result.get("intervals") or {},
        confidence_lines=confidence_lines(result.get("confidence"), headline),
        confidence_charts=list(confidence_charts(result.get("confidence"))),
        shown_rows="test" if shows_test else scored_on(result),
        findings=_findings(folder, result, TEST_PREDICTIONS if shows_test else "predictions.jsonl"),
        sections=_sections(folder, result),
    )
    write_text(folder / "report.html", text.encode(errors="replace").decode())


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(score=_score, setting=_setting, clip=_clip, count="{:,}".format)
    templates.filters.update(interval=interval_text)
    return templates.get_template("report.html")


def _score(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.4f}" if abs(value) < 1e4 else f"{value:.4g}"


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return _clip(", ".join(map(_setting, value))) or "(none)"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return _clip(str(value))


def _clip(text: str, most: int = 400) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _scores(result: Record) -> dict[str, Record]:
    """For each split, a table of the model's scores beside those of its seeds and baselines."""
    model = f"trial {result['search']['best_trial']}" if "search" in result else "this model"
    tables: dict[str, Record] = {}
    held_out = "out of fold" if "folds" in result else "validation"
    for split, key in (("test", "test_metrics"), (held_out, "metrics")):
        if not result.get(key):
            continue
        lines = {model: result[key]}
        if (seeds := result.get("seeds")) and key == "metrics":
            mean = f"mean of {len(seeds['trials'])} seeds"
            lines = {mean: seeds["mean"], "standard deviation": seeds["std"], **lines}
        if "distillation" in result and key == "metrics":
            lines["teacher"] = result["distillation"]["teacher"]["metrics"]
        for name, baseline in (result.get("baselines") or {}).items():
            if baseline.get(key):
                lines[baseline_titles(result.get("schema")).get(name, name)] = baseline[key]
        for fold in result.get("folds", ()) if key == "metrics" else ():
            lines[f"fold {fold['fold']}: {fold['rows']['validation']:,} rows"] = fold["metrics"]
        columns = sorted(result[key], key=lambda name: name != result["metric"])
        tables[split] = {
            "columns": columns,
            "lines": lines,
            "with_intervals": None if tables else model,
        }
    return tables


def _findings(folder: Path, result: Record, name: str) -> Findings | None:
    if not (folder / name).exists():
        return None
    return findings(read_predictions(folder, name), task_for(Schema(**result["schema"])))


def _sections(folder: Path, result: Record) -> dict[str, Record]:
    path = folder / "experiment.yaml"
    experiment = read_document(path) if path.exists() else {}
    speed = {key: result.get(key) for key in ("train_seconds", "rows_per_second")}
    if "search" in result:
        speed["train_seconds, all trials"] = result["search"]["train_seconds"]
    return {
        "Hyperparameters": result.get("hyperparameters") or {},
        "Data": experiment.get("data") or {},
        "Searcher": experiment.get("searcher") or {},
        "Speed": speed | (result.get("compute") or {}),
        "Versions": result.get("versions") or {},
    }
