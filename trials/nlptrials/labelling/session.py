"""One file's labelling: what to ask next, and what becomes of an answer. Threads may share it."""

import dataclasses
import json
import threading
from collections.abc import Collection, Sequence

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.data.examples import Examples
from nlptrials.data.user_files.labelling import is_missing, spelled
from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import excerpt, fold
from nlptrials.io.tables.own_sheets import AT_RANDOM, PERSON, PICKED, UNCERTAIN
from nlptrials.labelling.learner import Answers, Learner, Score
from nlptrials.labelling.sheet import Mark, Sheet
from nlptrials.tasks.base import Array

RANDOM_EVERY = 4  # One question in so many is drawn at random.
LONGEST_LABEL = 200


@dataclasses.dataclass(frozen=True)
class Question:
    row: int
    drawn: str  # For the sheet's column of that name.


@dataclasses.dataclass(frozen=True)
class Change:
    """What an answer did, so that it can be undone."""

    question: Question
    before: Mark
    after: Mark
    labels_before: tuple[str, ...] | None


class Session:
    def __init__(
        self,
        sheet: Sheet,
        data: DataConfig,
        texts: Examples,
        learner: Learner,
        answers: Answers,
        labeller: str = PERSON,
        suspects: Sequence[int] | None = None,
    ) -> None:
        """`data` reads the sheet. With `suspects`, only those rows are asked about."""
        self.sheet, self.data, self.texts, self.learner = sheet, data, texts, learner
        self.labeller, self.suspects, self.task = labeller, suspects, learner.plan.task
        self.answers, self.labels = dict(answers), list(self.task.schema.labels)
        self.lock = threading.RLock()
        self.fitted = learner.fit(self.labels, self.answers, self._sample())
        self.score: Score | None = None
        self.changed_share: float | None = None
        self.answered = 0
        self._skipped: set[int] = set()  # Rows that had a label already, and keep it.
        self._reached: set[int] = set()  # By the random draw, though labelled already.

    def ask(self, taken: Collection[int] = ()) -> Question | None:
        """None once no row is left. `taken` are the rows that others are being asked about."""
        with self.lock:
            if self.suspects is not None:
                return self._next_suspect(taken)
            if (self.answered + len(taken)) % RANDOM_EVERY == 0:
                return self._next_at_random(taken) or self._next_uncertain(taken)
            return self._next_uncertain(taken) or self._next_at_random(taken)

    def logits(self, row: int) -> tuple[Sequence[str], Array]:
        """The labels that the probe knows so far, and its logit for each."""
        fitted = self.fitted
        return fitted.task.schema.labels, fitted.head.logits(self.learner.embeddings[[row]])[0]

    def answer(self, question: Question, labels: Sequence[str] | None) -> Change:
        """It is on the disk when this returns. None skips the row. An unknown label is added."""
        with self.lock:
            row, before = question.row, self.sheet.mark(question.row)
            given = None if labels is None else self._spelled(labels)
            after = Mark(self._cell(given), self.labeller, question.drawn)
            if given is None and row in self.answers:
                change = Change(question, before, before, self.answers[row])
                self._skipped.add(row)
            else:
                change = Change(question, before, after, self.answers.get(row))
                self._write(row, after, given)
            self.answered += 1
            return change

    def undo(self, change: Change) -> None:
        with self.lock:
            row = change.question.row
            now = self.sheet.mark(row)
            if (now.label, now.by) != (change.after.label, change.after.by):
                raise UserError("That row has been labelled again since, so it is left as it is.")
            self._write(row, change.before, change.labels_before)
            self._skipped.discard(row)
            self.answered -= 1

    def learn(self) -> None:
        """Fit the probe again. Answers may come meanwhile."""
        with self.lock:
            labels, answers, sample = list(self.labels), dict(self.answers), self._sample()
        fitted = self.learner.fit(labels, answers, sample)
        with self.lock:
            since = self.answers.keys() - answers.keys() - self._sample()
            fitted.picker.cover(self.learner.embeddings[list(since)])
            self.fitted = fitted

    def assess(self) -> None:
        """Score the probe, and find whether labels still change it. It takes several fits."""
        with self.lock:
            labels, answers, sheet = list(self.labels), dict(self.answers), self.sheet.content()
        self.score = self.learner.score(sheet, self.data, answers)
        self.changed_share = self.learner.changed_share(labels, answers)

    @property
    def awaits_first_score(self) -> bool:
        with self.lock:
            return self.score is None and len(self._sample()) >= FEWEST_SCORED

    def _sample(self) -> set[int]:
        return {row for row in self.answers if self.sheet.mark(row).drawn == AT_RANDOM}

    def _next_suspect(self, taken: Collection[int]) -> Question | None:
        for row in self.suspects or ():
            mark = self.sheet.mark(row)
            if not (mark.by_person or row in taken or row in self._skipped):
                return Question(row, PICKED if mark.drawn == AT_RANDOM else mark.drawn)
        return None

    def _next_uncertain(self, taken: Collection[int]) -> Question | None:
        rows = self.fitted.candidates.tolist()
        is_free = [
            row not in taken and row not in self.answers and self._is_open(row) for row in rows
        ]
        place = self.fitted.picker.pick(np.array(is_free, np.bool_))
        return None if place is None else Question(rows[place], UNCERTAIN)

    def _next_at_random(self, taken: Collection[int]) -> Question | None:
        """The draw is of all rows. Without the uncertain ones, it would be too easy."""
        for row in map(int, self.learner.order):
            if self._is_open(row) and row not in taken:
                return Question(row, AT_RANDOM)
            if row in self.answers and self.sheet.mark(row).drawn in (UNCERTAIN, PICKED):
                self._reached.add(row)
        return None

    def _is_open(self, row: int) -> bool:
        """Whether this labeller may be asked. A person replaces a model's label, and no other."""
        mark = self.sheet.mark(row)
        if mark.by_person or mark.by == self.labeller or row in self._skipped:
            return False
        return row not in self.answers or (mark.by_model and self.labeller == PERSON)

    def _write(self, row: int, mark: Mark, labels: tuple[str, ...] | None) -> None:
        reached = {}
        for other in self._reached:
            # A model's draw runs ahead of a person's, and does not make their label a fair one.
            own = self.sheet.mark(other)
            is_ahead = own.by_person and self.labeller != PERSON
            reached[other] = dataclasses.replace(own, drawn=PICKED if is_ahead else AT_RANDOM)
        self.sheet.save(reached | {row: mark})
        self._reached.clear()
        if labels is None:
            self.answers.pop(row, None)
        else:
            self.answers[row] = labels
        first = list(self.task.schema.labels)
        used = {label for own in self.answers.values() for label in own}
        self.labels = first + sorted(used.difference(first))

    def _spelled(self, labels: Sequence[str]) -> tuple[str, ...]:
        if len(labels) != 1 and not self.task.takes_several_labels:
            raise UserError("A row takes one label.")
        known = {fold(label): label for label in self.labels}
        for label in labels:
            if label not in self.labels and fold(spelled(label)) not in known:
                self._check_new(spelled(label), len(known))
                known[fold(spelled(label))] = spelled(label)
        found = (label if label in self.labels else known[fold(spelled(label))] for label in labels)
        return tuple(dict.fromkeys(found))

    def _check_new(self, label: str, count: int) -> None:
        if "labels" in self.task.schema.columns:
            raise UserError("These labels are numbers. To add one, put it in data.label_names.")
        if self.data.labels or self.data.positive_label:
            key = "labels" if self.data.labels else "positive_label"
            raise UserError(f"data.{key} fixes the labels. To add one, start with data.{key}=null.")
        is_number = label.lstrip("-").isdecimal() and self.data.label_names
        if is_missing(label) or is_number or len(label) > LONGEST_LABEL or count >= limits.LABELS:
            raise UserError(
                f"{excerpt(label)} cannot be a label. Give it a name of up to {LONGEST_LABEL} "
                f"characters that is not only a number. There can be {limits.LABELS:,} labels."
            )

    def _cell(self, labels: tuple[str, ...] | None) -> str:
        if labels is None:
            return ""
        if not self.task.takes_several_labels:
            return labels[0]
        separator = self.task.schema.columns.get("label_separator")
        if labels and separator and not any(separator in label for label in labels):
            return str(separator.join(labels))
        return json.dumps(labels, ensure_ascii=False)
