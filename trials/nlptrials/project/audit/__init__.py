"""Finds what to fix in an experiment's data, from a probe's held-out predictions."""

from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import beats
from nlptrials.data.corpus import Dataset
from nlptrials.data.unlabeled import load_unlabeled
from nlptrials.data.user_files.loading import open_train
from nlptrials.io.cache import Cache
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import Probe
from nlptrials.project.audit.out_of_fold import OutOfFold, check_enough
from nlptrials.project.audit.probe import probe_plan
from nlptrials.project.audit.rows import AuditRows, read_rows
from nlptrials.project.audit.suspects import confusions, suspects
from nlptrials.project.audit.to_label import to_label
from nlptrials.project.audit.train_file import check_unchanged
from nlptrials.recipe.plan import Plan

ONLY_A_SUSPECT = (
    "A suspect is only a suspect: in a published study, about half were real. Read each before "
    "you change it, from the top, and stop when the labels look right."
)


def audit(experiment: Experiment, rows: AuditRows, device: str, count: int) -> dict[str, Any]:
    """`count` is how many unlabelled rows to pick."""
    data, unlabeled = experiment.data, None
    if data.unlabeled:
        unlabeled, notes = load_unlabeled(data, rows.corpus, Cache.open(data.cache), origins=True)
        console.say(*notes)
    plan, judged = _judged(experiment, rows, device)
    curve, more_labels = judged.learning_curve()
    suspected, too_rare = suspects(judged, rows)
    picked = {}
    if unlabeled is not None or rows.unlabelled:
        picked["to_label"] = to_label(judged, rows.corpus.train, rows.unlabelled, unlabeled, count)
    if rows.digest:
        with open_train(data, Cache.open(data.cache)) as table:
            check_unchanged(table, table.numbered_rows(), rows.digest)
    return {
        "encoder": plan.settings.model_name_or_path,
        "rows": len(rows.numbers),
        "metric": plan.metric,
        "suspects": suspected,
        "too_rare": too_rare,
        "confusions": confusions(judged),
        "learning_curve": curve,
        "more_labels": more_labels,
        **picked,
        "warnings": [ONLY_A_SUSPECT, *_warnings(judged, rows, curve[-1]["score"])],
    }


def suspect_rows(experiment: Experiment, device: str) -> list[int]:
    """The numbers of the suspects in the train file, likeliest first."""
    rows = read_rows(experiment.data, Cache.open(experiment.data.cache))
    suspected, _ = suspects(_judged(experiment, rows, device)[1], rows)
    return [finding["row"] for finding in suspected]


def _judged(experiment: Experiment, rows: AuditRows, device: str) -> tuple[Plan, OutOfFold]:
    check_enough(rows)
    plan = probe_plan(experiment, Dataset.undivided(rows.take(rows.fitted).corpus, rows.unsampled))
    chosen = choose_device(device)
    probe = Probe(plan.source, plan.task, plan.settings, plan.corpus, plan.cache, chosen)
    return plan, OutOfFold(probe, rows, plan.metric, experiment.data.split_seed)


def _warnings(judged: OutOfFold, rows: AuditRows, score: float) -> list[str]:
    found, metric, constant = [], judged.metric, judged.constant_score()
    if not beats(metric, score, constant):
        found.append(
            f"The probe does not beat a constant answer ({metric} {score:.4f} against "
            f"{constant:.4f}), so its suspects say little. Add rows, or name another encoder."
        )
    if rows.corpus.schema.pairs:
        found.append(
            "The probe sees only how alike a pair's two texts are, and which of their words "
            "differ. If the labels take reasoning, most suspects are its own mistakes."
        )
    if tested := np.count_nonzero(rows.in_test):
        found.append(
            f"{tested:,} rows are the test share. Nothing was fitted or scored on them, but they "
            "can be suspects, marked `test`. Correcting only those flatters the test score."
        )
    return found
