"""The probe that learns while a file is labelled. It embeds each text once."""

import dataclasses
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from nlptrials import console
from nlptrials.analysis.intervals import Units, intervals
from nlptrials.config.data import DataConfig
from nlptrials.data.examples import Examples, Ints
from nlptrials.data.unseen import Earlier
from nlptrials.data.user_files.in_progress import pool_size
from nlptrials.data.user_files.loading import read_train, split_corpus
from nlptrials.errors import UserError
from nlptrials.probe.asking import CANDIDATES, Picker, doubts
from nlptrials.probe.cross_validation import cross_validate
from nlptrials.probe.head import LinearHead, fit_head
from nlptrials.probe.model import Probe
from nlptrials.probe.names import fit_from_names
from nlptrials.recipe.plan import Plan
from nlptrials.recipe.resolve import PROBE_FOLDS
from nlptrials.tasks import Task, task_for
from nlptrials.tasks.base import Array

Answers = Mapping[int, tuple[str, ...]]  # The labels of each labelled row.

RECENT_LABELS = 50


@dataclasses.dataclass(frozen=True)
class Fitted:
    task: Task
    head: LinearHead
    candidates: Ints  # The rows that the picker chooses among.
    picker: Picker


@dataclasses.dataclass(frozen=True)
class Score:
    metric: str
    value: float
    interval: list[float] | None
    rows: int
    is_agreement: bool  # With a model, which labelled those rows.


class Learner:
    """Its rows are numbered as the sheet's are."""

    def __init__(self, plan: Plan, probe: Probe, texts: Examples, order: Ints) -> None:
        """`order` is a row for each distinct text, shuffled."""
        self.plan, self.probe, self.order = plan, probe, order
        self.embeddings = probe.embed(texts)
        self.centre = self.embeddings.mean(0)
        self._random = np.random.default_rng(plan.experiment.data.split_seed)
        self._names: dict[tuple[str, ...], Array] = {}

    def fit(self, labels: Sequence[str], answers: Answers, sample: Collection[int] = ()) -> Fitted:
        """`sample` are the rows that were drawn at random. The picker does not know their labels.

        It would ask about no text near them, and out of fold they would then score too low.
        """
        task, rows, targets = self._labelled(labels, answers)
        waiting = self._waiting(rows)
        head = guide = self._head(task, rows, targets, waiting)
        known = ~np.isin(rows, list(sample))
        if not known.all() and (known.any() or self.plan.settings.names_as_rows):
            guide = self._head(task, rows[known], targets[known], waiting)
        # Another sample each time, so that any row of a large file can come up.
        candidates = self._random.permutation(waiting)[:CANDIDATES]
        embeddings = self.embeddings[candidates]
        doubt = doubts(task, guide.logits(embeddings))
        picker = Picker(embeddings, doubt, self.embeddings[rows[known]], self.centre)
        return Fitted(task, head, candidates, picker)

    def score(self, sheet: bytes, data: DataConfig, answers: Answers) -> Score | None:
        """Out of fold, on the rows that `run` would score. None while they are too few."""
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, Path(str(data.train)).name)  # The sheet changes meanwhile.
            copy.write_bytes(sheet)
            keys = {"train": str(copy), "folds": PROBE_FOLDS, "validation": None, "test": None}
            data = data.model_copy(update=keys)
            try:
                file = read_train(data, self.plan.cache)
                corpus = split_corpus(file, data, self.plan.cache, Earlier())
            except UserError:  # Its groups or times are too few for folds.
                return None
        if corpus.folds is None:
            return None
        task, train = task_for(corpus.schema), corpus.train
        waiting = self._waiting(np.array(list(answers)))

        def fit(trained: Ints, scored: Ints) -> Array:
            assert train.numbers is not None
            head = self._head(task, train.numbers[trained], train.gold[trained], waiting)
            return head.logits(self.embeddings[train.numbers[scored]])

        scored = cross_validate(fit, train, corpus.folds).scored(task, self.plan.settings)
        metric, gold = self.plan.metric, scored.rows.gold
        ends = intervals(scored.task, scored.logits, gold, Units.of(scored.rows)).get(metric)
        return Score(metric, scored.metrics()[metric], ends, len(gold), file.model_labelled)

    def changed_share(self, labels: Sequence[str], answers: Answers) -> float | None:
        """Of the texts, how many get another answer without some of the labels.

        Those labels cannot have gained more than that. None until they are at most half of all.
        """
        task, rows, targets = self._labelled(labels, answers)
        if len(rows) < 2 * RECENT_LABELS:
            return None
        waiting, sample = self._waiting(rows), self.embeddings[self.order[:CANDIDATES]]
        fewer = np.random.default_rng(0).permutation(len(rows))[RECENT_LABELS:]
        now = self._head(task, rows, targets, waiting).logits(sample)
        before = self._head(task, rows[fewer], targets[fewer], waiting).logits(sample)
        return 1 - task.agreement(now, before)

    def _labelled(self, labels: Sequence[str], answers: Answers) -> tuple[Task, Ints, Array]:
        task = task_for(dataclasses.replace(self.plan.task.schema, labels=tuple(labels)))
        places = {label: place for place, label in enumerate(labels)}
        flags = np.zeros((len(answers), len(labels)), np.bool_)
        for row, own in enumerate(answers.values()):
            flags[row, [places[label] for label in own]] = True
        targets = flags if task.takes_several_labels else flags.argmax(1)
        return task, np.array(list(answers), np.int64), targets

    def _waiting(self, labelled: Ints) -> Ints:
        return self.order[~np.isin(self.order, labelled)]

    def _head(self, task: Task, rows: Ints, targets: Array, waiting: Ints) -> LinearHead:
        labelled = self.embeddings[rows]
        if not self.plan.settings.names_as_rows:
            weight = torch.zeros(task.outputs, labelled.shape[1])
            start = LinearHead(weight, torch.zeros(task.outputs))
            return fit_head(task, labelled, targets, start, None)
        labels = tuple(task.schema.labels)
        if labels not in self._names:
            with console.muted():
                self._names[labels] = self.probe.embed_names(labels)
        pool = self.embeddings[waiting[: pool_size(task.outputs)]]
        return fit_from_names(task, self._names[labels], pool, labelled, targets)
