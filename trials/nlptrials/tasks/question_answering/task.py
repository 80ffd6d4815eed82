"""The span of a context that answers a question, or no answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import LONGEST_ANSWER, Answers, Examples, Schema
from nlptrials.data.tokens import Batch, offsets_of
from nlptrials.errors import UserError
from nlptrials.io.scripts import is_unspaced
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.head import TaskHead
from nlptrials.tasks.question_answering.encoder import NO_ANSWER, WINDOW_LENGTH, QuestionEncoder
from nlptrials.tasks.question_answering.labels import READER
from nlptrials.tasks.question_answering.response import Answer
from nlptrials.tasks.question_answering.scores import answer_scores

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

SAMPLED_ANSWERS = 5000
NOTHING = (0.0, 0.0, 0.0, 1e4)  # The logits of a row that has no span at all.


class QuestionAnswering(Task):
    """A model gives each token a logit for starting the answer, and one for ending it.

    A row keeps four numbers: its best span's first character, its end and its probability, and
    by how much "no answer" outscores it.
    """

    name = reads = "question_answering"
    description = "the words of a context that answer a question"
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_seq_length": WINDOW_LENGTH,
        "truncation": "windows",
        "max_windows": 256,
    }
    reader, encoder, answer = READER, QuestionEncoder, "answer"
    response = Answer
    head = TaskHead(
        "ForQuestionAnswering", ("start_logits", "end_logits"), ("start", "end"), "qa_outputs"
    )
    normalises_text, teacher_losses = False, ()
    pipeline_tag = "question-answering"
    example_code = """\
from types import SimpleNamespace

question, context = texts[0]
own, limits = 0 if task["context_first"] else 1, tokenizer.truncation
tokenizer.no_truncation()  # A long context is read in windows.
pair = tokenizer.encode(*((question, context) if own else (context, question)))
fields = {name: getattr(pair, name) for name in ("ids", "attention_mask", "type_ids")}
offsets, owners = pair.offsets, pair.sequence_ids
inside = [i for i, owner in enumerate(owners) if owner == own]
outside = [i for i, owner in enumerate(owners) if owner != own]
room = limits["max_length"] - len(outside)
step = room - min(limits["stride"], room // 2)
spans, nothing = [], math.inf
for first in range(0, max(len(inside) - room, 0) + step, step):
    kept = sorted(outside + inside[first : first + room])
    window = SimpleNamespace(**{name: [row[i] for i in kept] for name, row in fields.items()})
    (starts,), (ends,) = run([window])
    nothing = min(nothing, starts[own - 1] + ends[own - 1])
    tokens = [(at, offsets[i]) for at, i in enumerate(kept) if owners[i] == own]
    for n, (i, (start, _)) in enumerate(tokens):
        for j, (_, end) in tokens[n : n + task["longest_answer"]]:
            if end > start:
                spans.append((starts[i] + ends[j], start, end))
score, start, end = max(spans)
print("" if task["no_answer"] and nothing > score else context[start:end].strip())"""

    @classmethod
    def schema_of(cls, config: Any) -> Schema:
        return Schema(cls.name, pairs=True)

    def check(self, settings: Hyperparameters) -> None:
        if settings.plugged_head or settings.plugged_loss:
            key = "head" if settings.plugged_head else "loss"
            raise UserError(f"{self.name} takes no other {key}. Remove hyperparameters.{key}.")

    @property
    def outputs(self) -> int:
        return 2

    @property
    def no_answer(self) -> bool:
        """Whether the model may say that there is none."""
        return bool(self.schema.options.get("no_answer"))

    @property
    def unanswerable(self) -> bool:
        """Whether to score by the rule of SQuAD 2.0, as the model or the questions may ask."""
        return self.no_answer or bool(self.schema.options.get("unanswerable"))

    @property
    def longest_answer(self) -> int:
        return int(self.schema.options.get("longest_answer", LONGEST_ANSWER))

    @property
    def metric_names(self) -> tuple[str, ...]:
        if self.unanswerable:
            return ("exact_match", "f1", "f1_answerable", "f1_unanswerable")
        return ("exact_match", "f1")

    def fitted(self, targets: Array, tokenizer: Tokenizer) -> Self:
        """Allow answers of twice as many tokens as nearly all the training answers have."""
        sample = targets[:: 1 + len(targets) // SAMPLED_ANSWERS]
        answers = [gold.texts[0] for gold in sample if gold.texts] or [""]
        encodings = tokenizer.encode_batch_fast(answers, add_special_tokens=False)
        usual = int(np.percentile([len(encoding) for encoding in encodings], 95))
        options = {**self.schema.options, "longest_answer": max(LONGEST_ANSWER, 2 * usual)}
        return type(self)(dataclasses.replace(self.schema, options=options))

    def batch_targets(self, targets: Array, batch: Batch) -> Array:
        """[sequences, 3]: the answer's first and last token, and the windows of its row."""
        found = []
        for gold, windows in zip(targets, _windows(batch), strict=True):
            start, end = gold.span
            inside = [np.flatnonzero((c[:, 1] > start) & (c[:, 0] < end)) for _, c in windows]
            whole = max(map(len, inside))
            for tokens, (_, characters) in zip(inside, windows, strict=True):
                holds = len(tokens) == whole > 0
                ends = tokens[[0, -1]] if holds else [_no_answer_token(characters)] * 2
                found.append([*ends, len(windows)])
        return np.array(found, np.int64)

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """One loss for each window, scaled so that a row's windows add up to their mean."""
        from torch.nn import functional

        both = functional.cross_entropy(logits, targets[:, :2], reduction="none")
        return both.mean(1) / targets[:, 2]

    def row_logits(self, outputs: Array, batch: Batch) -> Array:
        if not np.isfinite(outputs).all():
            return np.full((len(batch.rows), len(NOTHING)), np.nan, np.float32)
        return np.array([self._best(outputs, windows) for windows in _windows(batch)], np.float32)

    def _best(self, outputs: Array, windows: list[tuple[int, Array]]) -> Sequence[float]:
        best, found, nothing = -np.inf, NOTHING[:3], np.inf
        for sequence, characters in windows:
            logits = outputs[sequence, : len(characters)]
            nothing = min(nothing, logits[_no_answer_token(characters)].sum())
            tokens = np.flatnonzero(characters[:, 1] > characters[:, 0])
            if not len(tokens):
                continue
            ends = np.pad(logits[tokens, 1], (0, self.longest_answer - 1), constant_values=-np.inf)
            scores = logits[tokens, :1] + sliding_window_view(ends, self.longest_answer)
            at, further = np.unravel_index(scores.argmax(), scores.shape)
            if scores[at, further] > best:
                best, first, last = scores[at, further], tokens[at], tokens[at + further]
                shares = scipy.special.log_softmax(logits, axis=0)
                chance = np.exp(shares[[first, last], [0, 1]].sum())
                found = (characters[first, 0], characters[last, 1], chance)
        return (*found, min(nothing - best, NOTHING[3]))

    def _span(self, row: Array, context: str) -> tuple[int, int]:
        start, end = (0, 0) if self.no_answer and row[3] > 0 else map(int, row[:2])
        text = context[start:end]  # Some tokenizers count a word's space as part of it.
        start += len(text) - len(text.lstrip())
        return start, start + len(text.strip())

    def metric(self, name: str, logits: Array, targets: Array) -> float:
        return self.scorer(name, logits, targets)(np.arange(len(targets)))

    def scorer(self, name: str, logits: Array, targets: Array) -> Callable[[Array], float]:
        answered = {"f1_answerable": [True], "f1_unanswerable": [False]}.get(name, [True, False])
        counts = np.array([bool(gold.texts) in answered for gold in targets])
        scores = np.array(
            [
                answer_scores(
                    gold.context[slice(*self._span(row, gold.context))],
                    gold.texts,
                    self.unanswerable,
                    is_unspaced(gold.context),
                )[0 if name == "exact_match" else 1]
                for row, gold in zip(logits, targets, strict=True)
            ]
        )
        return lambda rows: float(scores[rows] @ counts[rows] / max(counts[rows].sum(), 1))

    def supports(self, logits: Array, targets: Array) -> dict[str, Array]:
        answerable = np.array([bool(gold.texts) for gold in targets])
        return {"f1_answerable": answerable, "f1_unanswerable": ~answerable}

    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        found = []
        for row, context in zip(logits, rows.texts[1].to_pylist(), strict=True):
            start, end = self._span(row, context)
            chance = float(row[2] if end > start else scipy.special.expit(row[3]))
            place = {"start": start, "end": end} if end > start else {"start": None, "end": None}
            found.append({"answer": context[start:end], **place, "probability": chance})
        return found

    def is_right(self, saved: Prediction) -> bool:
        by_character = is_unspaced(saved["pair"])
        return bool(answer_scores(saved["answer"], saved["gold"], True, by_character)[0])

    def facts(self, encoder: TextEncoder) -> dict[str, Any]:
        assert isinstance(encoder, QuestionEncoder)
        own = {"no_answer": self.no_answer, "longest_answer": self.longest_answer}
        return super().facts(encoder) | own | {"context_first": encoder.context_first}

    def confidence(self, prediction: Prediction) -> float:
        return float(prediction["probability"])

    def agreement(self, logits: Array, others: Array) -> float:
        spans = [np.where(self.no_answer & (x[:, 3:] > 0), 0, x[:, :2]) for x in (logits, others)]
        return float((spans[0] == spans[1]).all(1).mean())

    def gold(self, targets: Array) -> list[Any]:
        return [list(gold.texts) for gold in targets]

    def targets(self, saved: Sequence[Prediction]) -> Array:
        return np.array([Answers(row["pair"], tuple(row["gold"])) for row in saved], object)

    def constant_logits(self, targets: Array) -> Array:
        return np.array(NOTHING)


def _windows(batch: Batch) -> Iterator[list[tuple[int, Array]]]:
    """For each row, the number and the characters, [tokens, 2], of each of its sequences."""
    assert batch.characters is not None
    sequences = list(enumerate(np.split(batch.characters, batch.offsets[1:-1])))
    for first, count in zip(offsets_of(batch.windows), batch.windows, strict=False):
        yield sequences[first : first + count]


def _no_answer_token(characters: Array) -> int:
    return int((characters[:, 0] == NO_ANSWER).argmax())


PLUGINS = [QuestionAnswering]
