"""What the recipe needs to know of the data and of the model. Nothing here imports transformers."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.experiment import Experiment
from nlptrials.data.corpus import Dataset
from nlptrials.data.examples import Pool, Schema
from nlptrials.data.plugged import as_files
from nlptrials.data.user_files.loading import held_out_share
from nlptrials.io.cache import Cache
from nlptrials.models.folder import find_model, find_tokenizer, read_model_record
from nlptrials.models.sentence_encoder import SentenceEncoder, read_sentence_encoder
from nlptrials.models.source import trained_pooling
from nlptrials.models.spec import FamilySpec, family_of
from nlptrials.models.words import read_tokenizer
from nlptrials.recipe.language import is_english
from nlptrials.recipe.lengths import count_tokens, sample_texts
from nlptrials.tasks import Task, task_for
from nlptrials.tasks.head import TAGGING_HEAD


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """None of them depends on whether the run has folds, so they are the same on every engine."""

    task: Task
    rows: int  # To learn from: all but the test rows.
    train_rows: int  # Of those, the ones that a validation share leaves.
    # `rows`, or fewer if the usual test share would leave fewer. It tells whether a file is small,
    # so holding out that share, or not, cannot change the answer.
    rows_after_test: int
    imbalanced: bool
    texts: list[tuple[str, ...]]  # A sample. Empty for a benchmark.
    is_benchmark: bool = False
    pool: Pool | None = None
    scorable_rows: int | None = None  # Of a file that is being labelled. Otherwise all are.

    @classmethod
    def of(cls, dataset: Dataset, experiment: Experiment) -> Self:
        texts = sample_texts([dataset.rows, *([dataset.pool.rows] if dataset.pool else [])])
        facts = cls.counted(dataset.schema, dataset.metric, len(dataset.rows), texts, experiment)
        return dataclasses.replace(facts, pool=dataset.pool, scorable_rows=dataset.scorable_rows)

    @classmethod
    def counted(
        cls,
        schema: Schema,
        metric: str,
        total: int,
        texts: list[tuple[str, ...]],
        experiment: Experiment,
    ) -> Self:
        """`total` is the rows before any are held out."""
        data = as_files(experiment.data)
        validation = data.holdout if data.task else data.validation or held_out_share(total)
        test_rows, validation_rows = _rows_in(data.test, total), _rows_in(validation, total)
        usual_test_rows = _rows_in(held_out_share(total), total)
        limit = data.max_train_rows or total
        return cls(
            task=task_for(schema),
            rows=max(min(total - test_rows, limit), 1),
            train_rows=max(min(total - test_rows - validation_rows, limit), 1),
            rows_after_test=max(min(total - max(test_rows, usual_test_rows), limit), 1),
            imbalanced=metric == "f1_macro",
            texts=[] if data.task else texts,
            is_benchmark=data.task is not None,
        )

    def scores_fewer_than(self, rows: int) -> bool:
        """Whether it is being labelled, and has not yet so many rows that may be scored."""
        return self.scorable_rows is not None and self.scorable_rows < rows

    @functools.cached_property
    def english(self) -> bool:
        """Only found out when it is asked for, as the identifier is slow to load."""
        return self.is_benchmark or is_english([" ".join(row) for row in self.texts])


def _rows_in(split: float | str | None, total: int) -> int:
    """How many of the train file's rows a split takes. A file of its own takes none."""
    return round(split * total) if isinstance(split, float) else 0


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    name: str | None  # None for a new model that borrows no tokenizer.
    model_type: str
    tokens: NDArray[np.int64]  # In each of the data's sample texts.
    max_length: int | None = None  # The longest sequence that it can read.
    sentence_encoder: SentenceEncoder | None = None
    is_tagger: bool = False  # Whether it was trained to tag words.
    relates_pairs: bool = False  # Whether it has learnt to relate two texts that it reads as one.
    built_with: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # By an earlier run.
    tokens_are_estimated: bool = False  # Without a tokenizer.json, only transformers counts them.

    @property
    def family(self) -> FamilySpec:
        return family_of(self.model_type)

    @classmethod
    def of(
        cls,
        name: str | None,
        family: FamilySpec,
        tokenizer_name: str | None,
        data: DataFacts,
        cache: Cache,
    ) -> Self:
        """`family` is the one that was asked for, or the default. A model's files may differ."""
        if name is None:
            return cls(None, family.name, count_tokens(data.texts, None), tokens_are_estimated=True)
        folder = find_model(name, cache, weights=False)
        record, config = read_model_record(folder), _config_in(folder)
        model_type = record.model_type if record else config.get("model_type") or family.name
        words = find_tokenizer(tokenizer_name, cache) if tokenizer_name else folder
        tokenizer = read_tokenizer(words) if (words / "tokenizer.json").is_file() else None
        tokens = count_tokens(data.texts, tokenizer)
        facts = cls(name, model_type, tokens, tokens_are_estimated=tokenizer is None)
        if family.new and model_type != family.name:  # A new model borrows only its tokenizer.
            return dataclasses.replace(facts, model_type=family.name)
        facts = dataclasses.replace(
            facts,
            max_length=_max_length(config, family_of(model_type)),
            is_tagger=TAGGING_HEAD.architecture in str(config.get("architectures")),
        )
        if record is None:
            return dataclasses.replace(
                facts,
                sentence_encoder=read_sentence_encoder(name, folder),
                relates_pairs="entail" in str(config.get("id2label")).lower(),
            )
        pooling = trained_pooling(record.reading)
        encoder = SentenceEncoder(pooling) if pooling else None  # Its tokenizer adds any prompt.
        built_with = record.built_with()
        relates_pairs = built_with.get("pairs") == "together" and pooling not in (None, "first")
        return dataclasses.replace(
            facts, sentence_encoder=encoder, built_with=built_with, relates_pairs=relates_pairs
        )


def _max_length(config: Mapping[str, Any], family: FamilySpec) -> int | None:
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if not isinstance(positions, int):
        return None
    return family.length_limit(positions, config.get("pad_token_id", 1) or 0)


def _config_in(folder: Path) -> dict[str, Any]:
    """Opening the model says what is wrong with a config that cannot be read."""
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
