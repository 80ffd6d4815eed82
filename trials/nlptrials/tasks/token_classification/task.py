"""A tag for each word: named entities, or plain tags such as parts of speech."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Ints, Schema
from nlptrials.data.tokens import Batch, offsets_of
from nlptrials.errors import UserError
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks.base import Array, ClassWeights, Prediction, Task
from nlptrials.tasks.counts import set_errors
from nlptrials.tasks.head import TAGGING_HEAD
from nlptrials.tasks.outputs import ragged
from nlptrials.tasks.token_classification import scores
from nlptrials.tasks.token_classification.decoding import Decoded, Decoder
from nlptrials.tasks.token_classification.encoder import NO_WORD, WordEncoder
from nlptrials.tasks.token_classification.example import EXAMPLE_CODE
from nlptrials.tasks.token_classification.labels import KIND, READER
from nlptrials.tasks.token_classification.response import Entities
from nlptrials.tasks.token_classification.tags import (
    ANY_SCHEME,
    OUTSIDE,
    PLAIN,
    Tagged,
    is_prefixed,
    tag_numbers,
    types_of,
)
from nlptrials.tasks.weights import weights_of_classes

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

SAMPLED_ROWS = 20_000


class TokenClassification(Task):
    """Every token is trained on its word's tag, and a word is given the tag of its first token.

    A row keeps [words, 2 + tags]: each word's start and end in the text, then its logits.
    """

    name = reads = KIND
    description = "the entities in a text, or a tag for each of its words"
    response = Entities
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_seq_length": 256,
        "truncation": "windows",
        "max_windows": 4096,
    }
    reader, encoder, answer = READER, WordEncoder, "entities"
    head = TAGGING_HEAD
    normalises_text, teacher_losses = False, ()
    pipeline_tag, example_code = "token-classification", EXAMPLE_CODE

    @classmethod
    def schema_of(cls, config: Any) -> Schema:
        tags = [str(config.id2label[index]) for index in range(config.num_labels)]
        has_entities = OUTSIDE in tags or all(map(is_prefixed, tags))
        return Schema(cls.name, tags, options={"scheme": ANY_SCHEME if has_entities else PLAIN})

    def check(self, settings: Hyperparameters) -> None:
        for key, plugged in (("head", settings.plugged_head), ("loss", settings.plugged_loss)):
            if plugged:
                raise UserError(f"{self.name} takes no other {key}. Remove hyperparameters.{key}.")

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.schema.labels, self.schema.options["scheme"])

    @property
    def is_plain(self) -> bool:
        return self.decoder.scheme == PLAIN

    @cached_property
    def _measures(self) -> dict[str, scores.Measure]:
        return scores.PLAIN if self.is_plain else scores.of_entities(types_of(self.schema.labels))

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(self._measures)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.schema.labels)}

    def tags_at(self, gold: Tagged, places: Ints) -> Ints:
        """The number of each word's tag, or -1. `places` are the words' starts and ends."""
        return tag_numbers(gold.spans, places, self._numbers, self.is_plain)

    def _tag_counts(self, targets: Array) -> Ints:
        tags = np.concatenate([self.tags_at(gold, gold.words) for gold in _sample(targets)])
        return np.bincount(tags[tags >= 0], minlength=self.outputs)

    def fitted(self, targets: Array, tokenizer: Tokenizer) -> Self:
        """A row's loss is a sum over its tokens. This number makes a step's their mean."""
        texts = [gold.text for gold in _sample(targets)]
        tokens = sum(map(len, tokenizer.encode_batch_fast(texts, add_special_tokens=False)))
        options = {**self.schema.options, "usual_tokens": max(round(tokens / len(texts)), 1)}
        return type(self)(dataclasses.replace(self.schema, options=options))

    def starting_bias(self, targets: Array, weights: ClassWeights | None) -> Array | None:
        return None if weights else self.constant_logits(targets).astype(np.float32)

    def batch_targets(self, targets: Array, batch: Batch) -> Array:
        """[sequences, longest]: each token's tag, or -1."""
        tags = np.full(len(batch.ids), -1)
        for gold, (tokens, places) in zip(targets, _tokens_of_words(batch), strict=True):
            tags[tokens] = self.tags_at(gold, places)
        return batch.padded(tags, -1)

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """One loss for each window. Every token counts the same, whatever its row's length."""
        from torch.nn import functional

        each = functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), weights, ignore_index=-1, reduction="none"
        )
        return each.view_as(targets).sum(1) / int(self.schema.options.get("usual_tokens", 1))

    def row_logits(self, outputs: Array, batch: Batch) -> Array:
        logits, rows = outputs[batch.real], []
        for tokens, places in _tokens_of_words(batch):
            firsts = np.diff(places[:, 0], prepend=NO_WORD) != 0
            rows.append(np.hstack([places[firsts], logits[tokens[firsts]]], dtype=np.float32))
        return ragged(rows)

    def saved_logits(self, saved: Sequence[Prediction]) -> Array:
        rows = (np.array(row["logits"], np.float32) for row in saved)
        return ragged([row.reshape(-1, 2 + self.outputs) for row in rows])

    def _decode(self, row: Array, gold: Tagged | None) -> Decoded:
        return self.decoder.decode(row, gold.words if gold and gold.has_words else None)

    def _matches(self, logits: Array, targets: Array) -> scores.Matches:
        found = [self._decode(row, gold).spans() for row, gold in zip(logits, targets, strict=True)]
        return scores.Matches(found, [gold.spans for gold in targets])

    def metric(self, name: str, logits: Array, targets: Array) -> float:
        return self.scorer(name, logits, targets)(np.arange(len(targets)))

    def scorer(self, name: str, logits: Array, targets: Array) -> Callable[[Array], float]:
        return self._matches(logits, targets).scorer(self._measures[name])

    def scorers(self, logits: Array, targets: Array) -> dict[str, Callable[[Array], float]]:
        matches = self._matches(logits, targets)
        return {name: matches.scorer(measure) for name, measure in self._measures.items()}

    def supports(self, logits: Array, targets: Array) -> dict[str, Array]:
        if self.is_plain:
            return {}
        matches = self._matches(logits, targets)
        return {name: matches.counts(measure)[1] for name, measure in self._measures.items()}

    def metrics(self, logits: Array, targets: Array) -> dict[str, float]:
        rows = np.arange(len(targets))
        return {name: scorer(rows) for name, scorer in self.scorers(logits, targets).items()}

    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        golds, found = [None] * len(rows) if rows.targets is None else rows.targets, []
        for row, text, gold in zip(logits, rows.texts[0].to_pylist(), golds, strict=True):
            decoded = self._decode(row, gold)
            entities = [
                _entity(span, text) | {"score": float(decoded.chances[run.start : run.end].mean())}
                for span, run in zip(decoded.spans(), decoded.runs, strict=True)
            ]
            prediction = {"entities": entities, "probability": float(decoded.chances.prod())}
            found.append(prediction | ({"tags": decoded.tags} if gold and gold.has_words else {}))
        return found

    def confidence(self, prediction: Prediction) -> float:
        return float(prediction["probability"])

    def written_answer(self, prediction: Prediction) -> list[str]:
        return [f"{entity['text']} ({entity['label']})" for entity in prediction["entities"]]

    def marked_spans(self, saved: Prediction) -> tuple[list[Span], list[Span]]:
        return _spans(saved["gold"]), _spans(saved["entities"])

    def row_errors(self, answers: Iterable[Prediction]) -> tuple[Array, Array]:
        return set_errors(map(self.label_sets, answers))

    def is_right(self, saved: Prediction) -> bool:
        return _spans(saved["gold"]) == _spans(saved["entities"])

    def agreement(self, logits: Array, others: Array) -> float:
        spans = ([self.decoder.decode(row).spans() for row in rows] for rows in (logits, others))
        return float(np.mean([one == other for one, other in zip(*spans, strict=True)]))

    def gold(self, targets: Array) -> list[Any]:
        return [[_entity(span, gold.text) for span in gold.spans] for gold in targets]

    def targets(self, saved: Sequence[Prediction]) -> Array:
        golds = [
            Tagged(row["text"], tuple(_spans(row["gold"])), "tags" in row, self.is_plain)
            for row in saved
        ]
        return np.array(golds, object)

    def constant_logits(self, targets: Array) -> Array:
        counts = self._tag_counts(targets) + 1
        logits: Array = np.log(counts / counts.sum())
        return logits

    def majority_logits(self, train: Examples, scored: Sequence[Examples]) -> Array:
        """Each word's commonest tag in training. A new word gets the commonest of all."""
        seen = collections.defaultdict[str, collections.Counter[int]](collections.Counter)
        for gold in train.gold:
            for (start, end), tag in zip(gold.words, self.tags_at(gold, gold.words), strict=True):
                seen[gold.text[start:end]][tag] += 1
        usual, rows = self.constant_logits(train.gold).argmax(), []
        for gold in np.concatenate([each.gold for each in scored]):
            words = [gold.text[start:end] for start, end in gold.words]
            tags = [seen[word].most_common(1)[0][0] if word in seen else usual for word in words]
            logits = np.equal.outer(np.array(tags), np.arange(self.outputs))
            rows.append(np.hstack([gold.words, logits], dtype=np.float32))
        return ragged(rows)

    def _weights_by_rarity(self, targets: Array, setting: str) -> Array:
        return weights_of_classes(self._tag_counts(targets), setting)


def _sample(targets: Array) -> Array:
    return targets[:: 1 + len(targets) // SAMPLED_ROWS]


def _tokens_of_words(batch: Batch) -> Iterator[tuple[Ints, Ints]]:
    """For each row, the tokens that are scored, and the start and end of the word of each."""
    assert batch.characters is not None
    scored = np.flatnonzero(batch.characters[:, 0] != NO_WORD)
    row_starts = batch.offsets[offsets_of(batch.windows)[1:-1]]
    for tokens in np.split(scored, scored.searchsorted(row_starts)):
        yield tokens, batch.characters[tokens]


def _entity(span: Span, text: str) -> dict[str, Any]:
    start, end, label = span
    return {"label": label, "text": text[start:end], "start": start, "end": end}


def _spans(entities: list[dict[str, Any]]) -> list[Span]:
    return [Span(entity["start"], entity["end"], entity["label"]) for entity in entities]


PLUGINS = [TokenClassification]
