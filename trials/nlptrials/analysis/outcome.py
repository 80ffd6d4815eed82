"""What follows training: the test score, the baselines, and warnings about the result."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlptrials import console
from nlptrials.analysis.baselines import score_baselines
from nlptrials.analysis.held_out import held_out_logits, teacher_logits
from nlptrials.analysis.intervals import intervals
from nlptrials.analysis.seen_rows import seen_rows_warnings
from nlptrials.analysis.trust import confidence_figures, trust_warnings
from nlptrials.config.searcher import beats
from nlptrials.data.examples import Corpus, Examples, Schema
from nlptrials.distillation.teacher import Teacher, measure
from nlptrials.files import read_record
from nlptrials.inference.predictor import Predictor, open_predictor
from nlptrials.models.devices import choose_device
from nlptrials.models.folder import RECORD
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Task, joined_metrics
from nlptrials.training.plan import Plan
from nlptrials.training.predictions import write_predictions
from nlptrials.training.probe import Probe
from nlptrials.training.result import Result
from nlptrials.training.saved import baseline_titles
from nlptrials.training.scores_text import add_to_card


def score_test(corpus: Corpus, predictor: Predictor) -> tuple[dict[str, float], Array]:
    assert corpus.test is not None
    logits = predictor.logits(corpus.test)
    scored = {"": predictor.task.metrics(logits, corpus.test.gold)}
    for split, rows in corpus.also_test.items():
        scored[split] = predictor.task.metrics(predictor.logits(rows), rows.gold)
    return joined_metrics(scored), logits


def add_extras(
    plan: Plan, out: Path, result: Result, device: str, baselines: dict[str, Any] | None = None
) -> Result:
    """Add the best model's test score, the baselines' scores, and warnings about the result.

    `baselines` are those scores, if they are known already.
    """
    result = replace(result, baselines=baselines or score_baselines(plan.corpus, plan.task))
    if plan.distillation:
        compared = _side_by_side(plan, plan.distillation.teacher, out / "model", device)
        result = replace(result, distillation=compared)
    if plan.corpus.test is not None:
        predictor = open_predictor(str(out / "model"), device, plan.cache)
        metrics, logits = score_test(plan.corpus, predictor)
        write_predictions(out / "test_predictions.jsonl", plan.corpus.test, logits, predictor.task)
        outside = predictor.logits(plan.corpus.out_of_scope) if plan.corpus.out_of_scope else None
        result = replace(result, test_metrics=metrics)
        result = _with_trust(result, predictor.task, logits, plan.corpus.test, outside)
    else:
        task = task_for(Schema(**read_record(out / "model" / RECORD)["schema"]))
        result = _with_trust(result, task, held_out_logits(plan, out), plan.corpus.validation)
    add_to_card(out / "model", result)
    if plan.settings.probe and result.steps:
        baselines = {**(result.baselines or {}), "probe": _score_probe(plan, result, device)}
        result = replace(result, baselines=baselines)
    found = [*_one_answer(out / "predictions.jsonl", plan.task, result), *_unbeaten(result)]
    found += trust_warnings(result.confidence, result.headline_split)
    found += seen_rows_warnings(plan)
    return replace(result, warnings=[*plan.corpus.warnings, *found])


def _with_trust(
    result: Result, task: Task, logits: Array, rows: Examples, out_of_scope: Array | None = None
) -> Result:
    return replace(
        result,
        intervals=intervals(task, logits, rows.gold, rows.groups),
        confidence=confidence_figures(task, logits, rows, out_of_scope),
    )


def say_new_warnings(plan: Plan, result: Result) -> None:
    """The warnings about the data were printed before training."""
    for line in result.warnings:
        if line not in plan.corpus.warnings:
            console.warn(line)


def _score_probe(plan: Plan, result: Result, device: str) -> dict[str, Any]:
    """The model that fine-tuning started from, which was validated at step 0."""
    scores = {"metrics": (result.history or [])[0]["metrics"]}
    if plan.corpus.test is None:
        return scores
    if result.best_step == 0:
        return scores | {"test_metrics": result.test_metrics}
    with console.muted():
        probe = Probe(plan, choose_device(device))
    return scores | {"test_metrics": probe.test_metrics()}


def _side_by_side(plan: Plan, teacher: Teacher, model: Path, device: str) -> dict[str, Any]:
    """Teacher and student on the validation rows."""
    rows, student = plan.corpus.validation, open_predictor(str(model), device, plan.cache)
    teacher.device = device
    ours = held_out_logits(plan, model.parent) if plan.corpus.folds else student.logits(rows)
    theirs = teacher_logits(plan, teacher)
    rule = plan.task.tuned(theirs, rows.gold)  # Thresholds are tuned for each of the two.
    return {
        "teacher": {"metrics": rule.metrics(theirs, rows.gold), **teacher.figures(rows)},
        "student": {
            "metrics": student.task.metrics(ours, rows.gold),
            **measure(student, model, rows),
        },
        "agreement": student.task.agreement(ours, student.task.adopted(theirs, rule)),
        "transfer_rows": len(plan.training),
    }


def _one_answer(predictions: Path, task: Task, result: Result) -> list[str]:
    answers, golds = set(), set()
    with predictions.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            answers.add(json.dumps(task.answer_of(row), ensure_ascii=False))
            golds.add(json.dumps(row["gold"]))
    if len(answers) > 1 or len(golds) == 1:
        return []
    return [
        f"Every {result.scored_on} row gets the same prediction, {answers.pop()}, as in the "
        f"{baseline_titles(result.schema)['majority']}. The learning rate may be too high, or "
        "training too short."
    ]


def _unbeaten(result: Result) -> list[str]:
    key, metric = "test_metrics" if result.test_metrics else "metrics", result.metric
    ours = (result.test_metrics or result.metrics)[metric]
    advice = "another learning_rate, more epochs or a larger model"
    if result.distillation:
        advice = "more text for the teacher to label (data.unlabeled), or a higher augment"
    return [
        f"The model does not beat the {baseline_titles(result.schema)[name]}: {metric} is "
        f"{ours:.4f} against {scores[key][metric]:.4f}. Try {advice}."
        for name, scores in (result.baselines or {}).items()
        if name != "probe"  # It competed for best model on the validation rows.
        and metric in scores[key]
        and not beats(metric, ours, scores[key][metric])
    ]
