"""The recipe: from what the user gave and the facts, a value for every setting.

It is pure, and so gives a trial the same settings wherever it runs. Writing out a value that it
would choose changes nothing. docs/few-labels.md has the figures behind its rules.
"""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

from nlptrials import plugins
from nlptrials.config.experiment import FAMILY_KEYS, Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.errors import UserError
from nlptrials.models.spec import FamilySpec, default_family
from nlptrials.recipe.facts import DataFacts, ModelFacts

GENERAL_ENCODER = "intfloat/e5-small-v2"
INTENT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_MODEL = "distilbert/distilbert-base-multilingual-cased"

# Few labels: a sentence encoder and its probe.
FEW_ROWS = 3000
FEW_PER_LABEL = 100  # A larger file has few labels too, if its labels have fewer rows than this.
MANY_LABELS = 40
# Scarce labels: no row can be spared for validation, and fine-tuning adds nothing to the probe
# unless there are very many labels.
SCARCE_ROWS = 200
SCARCE_PER_LABEL = 25
VERY_MANY_LABELS = 100
EPOCHS_AFTER_PROBE = 4
EPOCHS_WITH_FOLDS = 2
RATE_AFTER_PROBE = 1e-4
PROBE_FOLDS = 5
TRAINED_FOLDS = 3  # Where each fold is a training, and not just a probe.

# A plain fine-tuning.
SMALL_FILE_ROWS = 2000
SMALL_BATCH = 16
ENOUGH_STEPS = 200  # A new head learns little in fewer.
MOST_EPOCHS = 10
LENGTHS = (128, 256, 512)

DISTILLATION_DEFAULTS = {"loss": "mse", "temperature": 2.0, "alpha": 0.0, "augment": 0.0}
CONSTANTS = Hyperparameters()  # The defaults that depend on nothing.
# The settings that only a training step reads.
STEP_KEYS = (
    *("learning_rate", "weight_decay", "adam_epsilon", "max_grad_norm", "dropout"),
    *("schedule", "warmup_ratio", "num_warmup_steps", "cycle_epochs"),
    *("global_batch_size", "gradient_accumulation_steps", "group_by_length"),
)
# The settings whose defaults the rules below choose, and the settings that those rules read.
CHOSEN_KEYS = (
    *("model_name_or_path", "pooling", "prefix", "probe", "names_as_rows", "class_weights"),
    *("max_seq_length", "truncation", "global_batch_size", "learning_rate", "epochs", "calibrate"),
)
MODEL_DECIDING_KEYS = {"model_type", "trial", "head", "backend", "probe", "pooling", "epochs"}
DECIDING_KEYS = {
    *FAMILY_KEYS,
    *MODEL_DECIDING_KEYS,
    *("lora_rank", "augment", "global_batch_size", "num_training_steps"),
}

FOLDS_NEED_RUN = (
    "data.folds trains a model for each fold and then one more, and a Determined trial is one "
    "model. Use `nlptrials run`, or remove data.folds, to hold out data.validation."
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    settings: Hyperparameters  # With every default filled in.
    folds: int  # 0 where a validation split takes their place.
    reasons: dict[str, str]  # Why, for each setting that a rule chose. It may be empty.
    notes: list[str]
    warnings: list[str]


def choose_model(
    given: Hyperparameters, family: FamilySpec | None, data: DataFacts
) -> tuple[str | None, str]:
    """The model for an experiment that names none, and why. `family` is any that it asks for."""
    if family is None and _wants_encoder(given, data):
        if not data.english:
            return MULTILINGUAL_ENCODER, "Not all in English: a multilingual sentence encoder."
        if len(data.task.schema.labels) >= MANY_LABELS:
            return INTENT_ENCODER, "Many labels: a sentence encoder that tells close topics apart."
        return GENERAL_ENCODER, "In English: a sentence encoder of both topic and tone."
    if family is not None and family != default_family():
        return family.default_model, "The family's base model."
    if data.english:
        return default_family().default_model, "The text is English."
    return MULTILINGUAL_MODEL, "The text is not all English."


def _wants_encoder(given: Hyperparameters, data: DataFacts) -> bool:
    if given.plugged_head or given.tokenizer_name or given.backend == "lazy":
        return False
    if given.probe is False or given.pooling == "first":
        return False
    return bool(given.probe) or given.epochs == 0 or _has_few_labels(data)


def resolve(
    experiment: Experiment, model: ModelFacts, data: DataFacts, one_model: bool = False
) -> Recipe:
    """Settle one trial. `one_model` says that there can be no folds, as on a Determined master."""
    draft = _Draft(_with_declared_defaults(experiment.hyperparameters, model, data))
    _choose_probe(draft, model, data)
    _choose_reading(draft, model, data)
    _choose_probe_rows(draft, data)
    _choose_training(draft, experiment, model, data)
    calibrates = "calibrate" in data.task.confidence_keys
    draft.choose("calibrate", calibrates, "Fits the probabilities to held-out rows.")
    if _has_length(experiment, draft) and experiment.hyperparameters.epochs is None:
        draft.values.pop("epochs", None)  # A plug-in's default would be in the way.
    values = CONSTANTS.model_dump(exclude_none=True) | draft.values
    settings = Hyperparameters.parse("hyperparameters", values)
    fine_tunes = settings.epochs != 0 or _has_length(experiment, draft)
    folds = _choose_folds(experiment, settings, data, fine_tunes, one_model)
    return Recipe(settings, folds, draft.reasons, draft.notes, draft.warnings)


class _Draft:
    """The settings so far. A rule fills in a setting only if nothing has set it."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.asked = Hyperparameters.parse("hyperparameters", values)  # Before any rule.
        self.reasons: dict[str, str] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def choose(self, key: str, value: Any, reason: str = "") -> None:
        if self.values.get(key) is None or self.values[key] == "auto":
            self.values[key], self.reasons[key] = value, reason


def _with_declared_defaults(
    given: Hyperparameters, model: ModelFacts, data: DataFacts
) -> dict[str, Any]:
    """What the user gave, over the defaults that the task, the family and plug-ins declare."""
    values = dict(data.task.defaults)
    if model.max_length and "max_seq_length" in values:
        values["max_seq_length"] = min(values["max_seq_length"], model.max_length)
    if given.plugged_head:
        values |= plugins.find("head", given.plugged_head).defaults
    if given.plugged_loss:
        values |= plugins.find("loss", given.plugged_loss).defaults
    values |= model.family.defaults
    values |= model.built_with
    if given.plugged_trial:
        values |= plugins.find("trial", given.plugged_trial).defaults
    if given.teacher:
        values |= DISTILLATION_DEFAULTS
    values |= {"model_name_or_path": model.name, "model_type": model.model_type}
    return values | given.given()


def _rows_per_label(data: DataFacts) -> float:
    return data.rows / max(len(data.task.schema.labels), 2)


def _suits_encoder(data: DataFacts) -> bool:
    """A sentence encoder was not trained to read two texts together, or to tag tokens."""
    return data.task.labels_whole_texts and not data.task.schema.pairs


def _has_few_labels(data: DataFacts) -> bool:
    return _suits_encoder(data) and (data.rows < FEW_ROWS or _rows_per_label(data) < FEW_PER_LABEL)


def _has_scarce_labels(data: DataFacts) -> bool:
    return data.rows < SCARCE_ROWS or _rows_per_label(data) < SCARCE_PER_LABEL


def _size_in_words(data: DataFacts) -> str:
    if data.task.schema.labels:
        return f"{_rows_per_label(data):,.0f} rows a label"
    return f"{data.rows:,} rows"


def _choose_probe(draft: _Draft, model: ModelFacts, data: DataFacts) -> None:
    """Whether there is a probe, and what the head reads."""
    asked, encoder = draft.asked, model.sentence_encoder
    obstacle = _why_nothing_pools(asked, model)
    if obstacle:
        # So that one YAML serves a teacher and its student.
        left_out = [key for key in ("pooling", "probe", "names_as_rows") if _is_on(asked, key)]
        if left_out:
            draft.notes.append(f"{obstacle}, so these are left out: {', '.join(left_out)}.")
        draft.values |= {"pooling": "first", "probe": False, "names_as_rows": False}
        return
    if encoder and _has_few_labels(data) and asked.pooling != "first":
        draft.choose("probe", True, f"With {_size_in_words(data)}, the head is fitted first.")
    draft.choose("probe", asked.epochs == 0)
    has_probe = draft.values["probe"]
    if encoder and (has_probe or _suits_encoder(data)):
        draft.choose("pooling", encoder.pooling, "The model's own.")
    draft.choose("pooling", "mean" if has_probe else "first")
    if has_probe and draft.values["pooling"] == "first":
        raise UserError(
            "hyperparameters.probe fits a head on pooled tokens. Set pooling: mean, or "
            "probe: false."
        )


def _is_on(settings: Hyperparameters, key: str) -> bool:
    return getattr(settings, key) not in (None, False, "first")


def _why_nothing_pools(asked: Hyperparameters, model: ModelFacts) -> str | None:
    if model.family.new:
        return f"The model ({model.model_type}) is no transformer"
    if asked.plugged_head:
        return f"The head {asked.head} does the pooling"
    if asked.backend == "lazy":
        return "backend: lazy reads the first token"
    return None


def _choose_reading(draft: _Draft, model: ModelFacts, data: DataFacts) -> None:
    """The prefix, the length, and what becomes of a longer text."""
    encoder = model.sentence_encoder if draft.values["pooling"] != "first" else None
    if encoder:
        draft.notes += encoder.departures
    if encoder and encoder.prompt:
        draft.choose("prefix", encoder.prompt, "The model's own prompt.")
    if encoder and encoder.max_length:
        length, reason = encoder.max_length, "The model's own. "
    elif data.is_benchmark:  # Published scores are at this length.
        length, reason = LENGTHS[0], ""
    else:
        enough = [length for length in LENGTHS if (model.tokens <= length).mean() >= 0.99]
        length, reason = min(enough, default=LENGTHS[-1]), ""
    length = min(length, model.max_length or length)
    if data.is_benchmark:
        draft.choose("max_seq_length", length, "Longer texts are cut; `check` says how many.")
        return
    fitting = float((model.tokens <= length).mean())
    reason += f"{int(fitting * 100)}% of the texts fit"
    reason += ", by estimate." if model.tokens_are_estimated else "."
    draft.choose("max_seq_length", length, reason)
    if fitting < 0.95:
        reason = "Keeps both ends of a long text. `windows` reads it all, more slowly."
        draft.choose("truncation", "head_tail", reason)


def _choose_probe_rows(draft: _Draft, data: DataFacts) -> None:
    """Whether the labels' names are rows too, and whether rare labels weigh more."""
    schema, has_probe = data.task.schema, draft.values["probe"]
    can_be_rows = bool(schema.labels) and not schema.pairs
    if has_probe and can_be_rows and _has_scarce_labels(data) and _are_words(schema.labels):
        draft.choose("names_as_rows", True, "Each label's name is one more row of it.")
    draft.choose("names_as_rows", False)
    if draft.values["names_as_rows"] and not has_probe:
        draft.warnings.append("There is no hyperparameters.probe, so names_as_rows does nothing.")
    elif draft.values["names_as_rows"] and not can_be_rows:
        draft.notes.append("names_as_rows needs single texts and named labels, so it is left out.")
        draft.values["names_as_rows"] = False

    # Each of several labels is rare beside its absence.
    has_rare_labels = data.imbalanced or data.task.takes_several_labels
    if has_probe and has_rare_labels and not draft.asked.plugged_loss:
        draft.choose("class_weights", "balanced", "Or the probe would ignore rare labels.")
    draft.choose("class_weights", False)


def _are_words(labels: Sequence[str]) -> bool:
    """Whether the labels say what they mean, as `card_arrival` does and `class_7` does not."""
    words = [" ".join(re.findall(r"[^\W\d_]{2,}", label)).casefold() for label in labels]
    says_nothing = {"", "yes", "no", "true", "false"}
    return len(set(words) - says_nothing) > 0.9 * len(words)


def _has_length(experiment: Experiment, draft: _Draft) -> bool:
    """Whether something other than `epochs` says how long to train."""
    return bool(draft.asked.num_training_steps or experiment.searcher.length())


def _choose_training(
    draft: _Draft, experiment: Experiment, model: ModelFacts, data: DataFacts
) -> None:
    """The batch, the learning rate and the epochs."""
    asked, has_probe = draft.asked, draft.values["probe"]
    if asked.epochs == 0 and not has_probe:
        raise UserError("hyperparameters.epochs is 0, and there is no probe to train. Raise it.")
    if has_probe and model.sentence_encoder and _has_few_labels(data):
        batch, rate = SMALL_BATCH, RATE_AFTER_PROBE
        epochs = _epochs_after_probe(data)
        if epochs == 0 and _needs_steps(experiment, asked):
            epochs = EPOCHS_AFTER_PROBE
    else:
        rate = CONSTANTS.learning_rate
        has_more_text = asked.teacher and (asked.augment or experiment.data.unlabeled)
        is_small = data.train_rows < SMALL_FILE_ROWS and not has_more_text
        batch = SMALL_BATCH if is_small else CONSTANTS.global_batch_size
        rows_in_a_step = draft.values.get("global_batch_size", batch)
        enough = math.ceil(ENOUGH_STEPS * rows_in_a_step / data.train_rows)
        epochs = model.family.least_epochs
        if not has_more_text:
            epochs = max(epochs, min(enough, MOST_EPOCHS))
        if has_probe and not _needs_steps(experiment, asked):
            epochs = 0
    draft.choose("global_batch_size", batch)
    draft.choose("learning_rate", rate)
    if _has_length(experiment, draft):
        return
    if epochs == 0:
        draft.choose("epochs", 0, "Only the head is fitted. Raise it to fine-tune too.")
    elif has_probe:
        draft.choose("epochs", epochs, "The best of them is kept, or the probe. 0 fits only that.")
    else:
        draft.choose("epochs", epochs, "The best of them is kept.")
    if draft.values["epochs"] == 0:
        chosen = {"global_batch_size": batch, "learning_rate": rate}
        _warn_of_idle_settings(draft, CONSTANTS.model_dump() | chosen)


def _epochs_after_probe(data: DataFacts) -> int:
    if not _has_scarce_labels(data):
        return EPOCHS_AFTER_PROBE
    if len(data.task.schema.labels) >= VERY_MANY_LABELS:
        return EPOCHS_WITH_FOLDS
    return 0


def _needs_steps(experiment: Experiment, asked: Hyperparameters) -> bool:
    """Whether a part or a search would have no point if only the probe were fitted."""
    if asked.teacher or asked.lora_rank or asked.plugged_loss or asked.plugged_trial:
        return True
    return not experiment.searched.isdisjoint(STEP_KEYS)


def _warn_of_idle_settings(draft: _Draft, defaults: dict[str, Any]) -> None:
    idle = [key for key in STEP_KEYS if draft.values.get(key) not in (None, defaults[key])]
    if idle:
        draft.warnings.append(
            f"Only the probe is fitted, so these do nothing: {', '.join(idle)}. "
            "To fine-tune, set hyperparameters.epochs above 0."
        )


def _choose_folds(
    experiment: Experiment,
    settings: Hyperparameters,
    data: DataFacts,
    fine_tunes: bool,
    one_model: bool,
) -> int:
    keys = experiment.data
    if keys.fold_count and one_model:
        raise UserError(FOLDS_NEED_RUN)
    if keys.folds not in (None, "auto"):
        return keys.fold_count
    wants_validation = keys.validation or keys.holdout or keys.max_validation_rows
    if wants_validation or one_model or experiment.searcher.name == "adaptive_asha":
        return 0
    if settings.teacher:  # It has seen the training rows, so folds would have few to score.
        return 0
    needs_every_row = settings.probe and _has_scarce_labels(data)
    if keys.folds == "auto" or (needs_every_row and keys.train is not None):
        return TRAINED_FOLDS if fine_tunes else PROBE_FOLDS
    return 0
