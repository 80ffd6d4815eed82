"""Chooses how to learn from few labelled rows. docs/few-labels.md has the figures behind it."""

import dataclasses
import re
from typing import Any

from nlptrials.config.encoders import FEW_ROWS_BATCH, is_encoder, prefix_of
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus, Schema
from nlptrials.tasks import TASKS
from nlptrials.tasks.head import TaskHead

GENERAL_ENCODER = "intfloat/e5-small-v2"
INTENT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

FEW_ROWS = 3000
FEW_PER_LABEL = 100  # A larger file has few labels too, if its labels have fewer rows than this.
MANY_LABELS = 40
# With fewer rows, or fewer for each label, none can be spared for validation, and fine-tuning adds
# nothing to the probe unless there are very many labels.
SCARCE_ROWS = 200
SCARCE_PER_LABEL = 25
VERY_MANY_LABELS = 100
EPOCHS = 4
EPOCHS_WITH_FOLDS = 2
LEARNING_RATE = 1e-4


@dataclasses.dataclass(frozen=True)
class Recipe:
    model: str
    reason: str
    folds: bool
    settings: list[tuple[str, Any, str | None]]  # Hyperparameters, each with its comment.


def few_label_recipe(corpus: Corpus, english: bool, asked: Hyperparameters) -> Recipe | None:
    """None where a plain fine-tuning suits better, or the user has asked for one."""
    schema, rows = corpus.schema, len(corpus.train) + len(corpus.validation)
    per_label = rows / max(len(schema.labels), 2)
    few = rows < FEW_ROWS or per_label < FEW_PER_LABEL
    if not (few and _suits_encoder(schema) and _allows_encoder(asked)):
        return None
    model, reason = choose_encoder(schema, english)
    model = asked.model_name_or_path or model
    settings: list[tuple[str, Any, str | None]] = []
    if prefix := prefix_of(model):
        settings.append(("prefix", prefix, "E5 was trained with it."))
    settings.append(("pooling", "mean", None))
    size = f"{per_label:,.0f} rows a label" if schema.labels else f"{rows:,} rows"
    scarce = rows < SCARCE_ROWS or per_label < SCARCE_PER_LABEL
    folds = scarce and not asked.asks_for_training
    probe = "auto" if is_encoder(model) else True  # `auto` gives way to another kind of model.
    if folds and len(schema.labels) < VERY_MANY_LABELS:
        why = f"With {size}, only the head is fitted. Set learning_rate to fine-tune too."
        settings.append(("probe", probe, why))
    else:
        epochs = EPOCHS_WITH_FOLDS if folds else EPOCHS
        settings += [
            ("probe", probe, f"With {size}, a head is fitted on the frozen encoder first."),
            ("global_batch_size", FEW_ROWS_BATCH, None),
            ("learning_rate", LEARNING_RATE, None),
            ("epochs", epochs, "The best of them is kept, or the probe. 0 fits only that."),
        ]
    if folds and _are_words(schema):
        settings.append(("names_as_rows", True, "Each label's name is one more row of it."))
    # Each of several labels is rare beside its absence.
    imbalanced = corpus.metric == "f1_macro" or corpus.train.gold.ndim == 2
    if imbalanced and not asked.plugged_loss:
        settings.append(("class_weights", "balanced", "Or the probe would ignore rare labels."))
    return Recipe(model, reason, folds, settings)


def _suits_encoder(schema: Schema) -> bool:
    """A sentence encoder was not trained to read two texts together, or to tag tokens."""
    return not schema.pairs and schema.kind in TASKS and TASKS[schema.kind].head == TaskHead()


def _allows_encoder(asked: Hyperparameters) -> bool:
    other_parts = asked.plugged_head or asked.tokenizer_name or asked.backend == "lazy"
    if other_parts or asked.model_type or asked.pooling == "first" or asked.probe is False:
        return False
    name = asked.model_name_or_path
    return name is None or bool(asked.probe) or asked.pools_mean or is_encoder(name)


def choose_encoder(schema: Schema, english: bool) -> tuple[str, str]:
    if not english:
        return MULTILINGUAL_ENCODER, "Few rows, not all in English: a multilingual encoder."
    if len(schema.labels) >= MANY_LABELS:
        return INTENT_ENCODER, "Few rows, many labels: an encoder that tells close topics apart."
    return GENERAL_ENCODER, "Few rows, in English: an encoder of both topic and tone."


def _are_words(schema: Schema) -> bool:
    """Whether the labels say what they mean, as `card_arrival` does and `class_7` does not."""
    words = [" ".join(re.findall(r"[^\W\d_]{2,}", label)).casefold() for label in schema.labels]
    says_nothing = {"", "yes", "no", "true", "false"}
    return len(set(words) - says_nothing) > 0.9 * len(words)
