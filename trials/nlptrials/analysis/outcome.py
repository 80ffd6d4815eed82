"""What follows training: the test score, the baselines, and warnings about the result."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlptrials import console
from nlptrials.analysis.baselines import score_baselines
from nlptrials.analysis.chance import chance_score
from nlptrials.analysis.intervals import Units, intervals
from nlptrials.analysis.slices import score_slices, weak_slices
from nlptrials.analysis.teacher import side_by_side
from nlptrials.analysis.trust import confidence_figures, trust_warnings
from nlptrials.data.examples import Corpus, Examples
from nlptrials.inference.predictor import open_predictor
from nlptrials.models.devices import choose_device
from nlptrials.models.folder import read_model_record
from nlptrials.probe.model import probe_for
from nlptrials.recipe.plan import Plan
from nlptrials.runs.card import add_to_card
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_logits, read_with_logits, write_predictions
from nlptrials.runs.result import Result
from nlptrials.runs.scores_text import score_caveats, verdict_line
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Task, joined_metrics
from nlptrials.tasks.held_out import Scored

Predict = Callable[[Examples], Array]  # Gives the published model's logits.


def score_test(corpus: Corpus, task: Task, predict: Predict) -> tuple[dict[str, float], Scored]:
    """The scores of all the test sets, and the main one's rows."""
    assert corpus.test is not None
    tested = Scored(task, predict(corpus.test), corpus.test)
    scores = {"": tested.metrics()}
    for split, rows in corpus.also_test.items():
        scores[split] = task.metrics(predict(rows), rows.gold)
    return joined_metrics(scores), tested


def add_extras(
    plan: Plan,
    folder: RunFolder,
    result: Result,
    device: str,
    baselines: dict[str, Any] | None = None,
    predict: Predict | None = None,
) -> Result:
    """Add the best model's test score, the baselines' scores, and warnings about the result.

    `baselines` are those scores, if they are known already. `predict` saves opening the model.
    """
    baselines = baselines or score_baselines(plan.corpus, plan.task, plan.settings)
    result = replace(result, baselines=baselines)
    if plan.distillation:
        compared = side_by_side(plan, plan.distillation.teacher, folder, device)
        result = replace(result, distillation=compared)
    result = _with_headline(plan, folder, result, device, predict)
    add_to_card(folder.model, result)
    if plan.settings.probe and result.steps:
        result = replace(
            result, baselines=baselines | {"probe": _score_probe(plan, result, device)}
        )
    truncated = plan.truncated(plan.corpus.headline_rows)
    warnings = [
        *plan.corpus.warnings,
        *plan.encoder.truncation_warnings(int(truncated.sum()), len(truncated)),
        *_one_answer(folder.predictions, plan, result),
        *_unbeaten(result),
        *score_caveats(result),
        *trust_warnings(result.confidence, result.headline_split),
        *_fresh_start(plan, result),
    ]
    beats = verdict_line(result) is None if baselines else None
    return replace(result, warnings=warnings, beats_baselines=beats)


def _with_headline(
    plan: Plan, folder: RunFolder, result: Result, device: str, predict: Predict | None
) -> Result:
    """Add the intervals, confidence and slices: of the test rows, or else of the held-out ones."""
    corpus, record = plan.corpus, read_model_record(folder.model)
    assert record is not None
    task, outside = task_for(record.schema), None
    if corpus.test is None and not corpus.validation:
        return result
    if corpus.test is None:
        scored = Scored(task, read_logits(folder.path, task), corpus.validation)
    else:
        predict = predict or open_predictor(str(folder.model), device, plan.cache).logits
        metrics, scored = score_test(corpus, task, predict)
        write_predictions(folder.test_predictions, scored, plan.truncated(scored.rows))
        result = replace(result, test_metrics=metrics)
        if corpus.out_of_scope:
            outside = Scored(task, predict(corpus.out_of_scope), corpus.out_of_scope)
    return replace(
        _with_slices(plan, result, scored),
        intervals=intervals(task, scored.logits, scored.rows.gold, Units.of(scored.rows)),
        confidence=confidence_figures(task, scored.logits, scored.rows, outside),
        chance=chance_score(scored, result.metric),
    )


def _with_slices(plan: Plan, result: Result, scored: Scored) -> Result:
    columns = plan.experiment.data.slices
    asked = score_slices(scored, columns) if columns else None
    return replace(result, slices=asked, weak_slices=weak_slices(scored))


def with_new_slices(plan: Plan, folder: RunFolder, result: Result) -> Result | None:
    """A finished run's result, with the slices that are asked for now. None if it has them."""
    rows, asked = plan.corpus.headline_rows, plan.experiment.data.slices or ()
    if not len(rows) or plan.task.slicer(rows).find(asked) == list(result.slices or ()):
        return None
    record = read_model_record(folder.model)
    assert record is not None
    task = task_for(record.schema)
    saved = read_with_logits(folder.path, folder.headline_predictions(result).name)
    return _with_slices(plan, result, Scored(task, task.saved_logits(saved), rows))


def say_new_warnings(plan: Plan, result: Result) -> None:
    """The warnings about the data were printed before training."""
    for line in result.warnings:
        if line not in plan.corpus.warnings:
            console.warn(line)


def _score_probe(plan: Plan, result: Result, device: str) -> dict[str, Any]:
    """The model that fine-tuning started from, which was validated at step 0."""
    scores = {"metrics": (result.history or [])[0]["metrics"]}
    corpus = plan.corpus
    if corpus.test is None:
        return scores
    if result.best_step == 0:
        return scores | {"test_metrics": result.test_metrics}
    with console.muted():
        probe = probe_for(plan.task)(
            plan.source, plan.task, plan.settings, corpus, plan.cache, choose_device(device)
        )
    head = probe.fit()
    task = probe.held_out(corpus, head).scored(plan.task, plan.settings).task
    tested = Scored.of(task, probe.logits(head, corpus.test), corpus.test)
    return scores | {"test_metrics": tested.metrics()}


def _fresh_start(plan: Plan, result: Result) -> list[str]:
    """Where seen rows have left too few to fit a threshold on."""
    seen = plan.corpus.seen_rows.get("validation")
    unmet = plan.settings.target_precision and not (result.confidence or {}).get("min_confidence")
    if not (seen and unmet and len(plan.inherited.hashes)) or plan.distillation:
        return []
    return [
        f"Only {len(plan.corpus.validation):,} rows could fit the threshold, as the starting model "
        f"has seen {seen:,} others. To use them all, start afresh: remove "
        "hyperparameters.model_name_or_path."
    ]


def _one_answer(predictions: Path, plan: Plan, result: Result) -> list[str]:
    answers, golds = set(), set()
    with predictions.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            answers.add(json.dumps(plan.task.answer_of(row), ensure_ascii=False))
            golds.add(json.dumps(row["gold"]))
    if len(answers) > 1 or len(golds) <= 1:
        return []
    cause = "The learning rate may be too high, or training too short."
    if plan.settings.probe:  # It has no learning rate, and would have been kept if it were better.
        cause = "The other answers may have too few rows to learn from."
    return [
        f"Every {result.scored_on} row gets the same prediction, {answers.pop()}, as in the "
        f"{result.baseline_title('majority')}. {cause}"
    ]


def _unbeaten(result: Result) -> list[str]:
    advice = "more rows, another learning_rate, more epochs or a larger model"
    if not result.steps:
        advice = "more rows or a larger model"
    if result.distillation:
        advice = "more text for the teacher to label (data.unlabeled), or a higher augment"
    verdict = verdict_line(result)
    return [f"{verdict} Try {advice}."] if verdict else []
