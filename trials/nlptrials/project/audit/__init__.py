"""Finds what to fix in an experiment's data, from a probe's held-out predictions."""

from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import beats
from nlptrials.data.unlabeled import load_unlabeled
from nlptrials.data.user_files.loading import open_train
from nlptrials.io.cache import Cache
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import Probe
from nlptrials.project.audit.out_of_fold import OutOfFold, check_enough
from nlptrials.project.audit.probe import probe_plan
from nlptrials.project.audit.rows import AuditRows
from nlptrials.project.audit.suspects import confusions, suspects
from nlptrials.project.audit.to_label import to_label
from nlptrials.project.audit.train_file import check_unchanged

ONLY_A_SUSPECT = (
    "A suspect is only a suspect: in a published study, about half were real. Read each before "
    "you change it, from the top, and stop when the labels look right."
)


def audit(experiment: Experiment, rows: AuditRows, device: str, count: int) -> dict[str, Any]:
    """`count` is how many of `data.unlabeled` to pick."""
    data, unlabeled = experiment.data, None
    check_enough(rows)
    if data.unlabeled:
        unlabeled, notes = load_unlabeled(data, rows.corpus, Cache.open(data.cache))
        console.say(*notes)
    plan = probe_plan(experiment, rows)
    train, chosen = plan.corpus.train, choose_device(device)
    probe = Probe(plan.source, plan.task, plan.settings, train, plan.cache, chosen)
    judged = OutOfFold(probe, rows, plan.metric, data.split_seed)
    curve, more_labels = judged.learning_curve()
    suspected, too_rare = suspects(judged, rows)
    picked = {}
    if unlabeled is not None:
        picked["to_label"] = to_label(judged, rows.corpus.train, unlabeled, count)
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


def _warnings(judged: OutOfFold, rows: AuditRows, score: float) -> list[str]:
    found, metric, constant = [], judged.metric, judged.constant_score()
    if not beats(metric, score, constant):
        found.append(
            f"The probe does not beat a constant answer ({metric} {score:.4f} against "
            f"{constant:.4f}), so its suspects say little. Add rows, or name another encoder."
        )
    if rows.corpus.schema.pairs:
        found.append(
            "The probe sees only how alike a pair's two texts are. If the labels mean more than "
            "that, as entailment does, most suspects are its own mistakes."
        )
    if tested := np.count_nonzero(rows.in_test):
        found.append(
            f"{tested:,} rows are the test share. Nothing was fitted or scored on them, but they "
            "can be suspects, marked `test`. Correcting only those flatters the test score."
        )
    return found
