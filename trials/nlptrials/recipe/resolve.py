"""The recipe: from what the user gave and the facts, a value for every setting.

It is pure, and so gives a trial the same settings wherever it runs. Writing out a value that it
would choose changes nothing. docs/few-labels.md states its rules.
"""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

from nlptrials import plugins
from nlptrials.config.experiment import FAMILY_KEYS, Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.enough import ENOUGH_SCORED, FEWEST_SCORED
from nlptrials.errors import UserError
from nlptrials.models.spec import FamilySpec, default_family
from nlptrials.recipe.facts import DataFacts, ModelFacts
from nlptrials.recipe.pairs import (
    WHY_READ,
    entailment_model,
    pair_epochs,
    pair_reading,
    probes_together,
)

# On rows of the train files, E5's probe is ten points ahead of MiniLM's on tone, and two behind on
# intents. MPNet gains up to two there, at three times the cost, and `pipeline` cannot run ours.
GENERAL_ENCODER = "intfloat/e5-small-v2"
INTENT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_MODEL = "distilbert/distilbert-base-multilingual-cased"
TAGGER = "dslim/bert-base-NER"  # Its distilled form is three points behind on entities.
MANY_LABELS = 40

# A scarce file has no row to spare for validation.
SCARCE_ROWS = 1000
SCARCE_PER_LABEL = 25
PROBE_FOLDS = 5
TRAINED_FOLDS = 3  # Where each fold is a training, and not just a probe.
SMALL_FILE_ROWS = 2000
SMALL_BATCH = 16
LONGEST = 512  # In tokens. Beyond it, attention's memory outgrows a default batch.
BENCHMARK_LENGTH = 128  # Published scores are at this length.

# Fine-tuning from a probe.
# At full size its logits leave most rows no loss, and the steps follow the few that it misses.
PROBE_SCALE = 0.3
SEVERAL_LABELS_RATE = 1e-4  # Up to 3.6 points of micro F1 over the usual one.
MOST_EPOCHS_AFTER_PROBE = 4  # At 64 rows a class, ten gain nothing more.
LARGE_FILE_EPOCHS = 2
EXTRA_TOKENS = 25_000
LONG_TEXT = 100  # In tokens.
TO_TUNE_PER_LABEL = 5  # With fewer labelled rows, it forgets what names and other rows taught.
USUAL_TOKENS = 30  # In a row of a benchmark, whose texts are not sampled.

# Fine-tuning from a new head.
ENOUGH_STEPS = 200  # It learns little in fewer.
MOST_EPOCHS = 10

DISTILLATION_DEFAULTS = {"loss": "mse", "temperature": 2.0, "alpha": 0.0, "augment": 0.0}
CONSTANTS = Hyperparameters()  # The defaults that depend on nothing.
# The settings that only a training step reads.
STEP_KEYS = (
    *("learning_rate", "weight_decay", "adam_epsilon", "max_grad_norm", "dropout"),
    *("schedule", "warmup_ratio", "num_warmup_steps", "cycle_epochs", "probe_scale"),
    *("global_batch_size", "gradient_accumulation_steps", "group_by_length"),
)
# The settings whose defaults the rules below choose, and the settings that those rules read.
CHOSEN_KEYS = (
    *("model_name_or_path", "pooling", "prefix", "probe", "names_as_rows", "class_weights"),
    *("max_seq_length", "truncation", "global_batch_size", "learning_rate", "epochs", "calibrate"),
    *("pairs", "validation_interval", "probe_scale", "dropout"),
)
MODEL_DECIDING_KEYS = {
    *("model_type", "trial", "head", "backend"),
    *("probe", "pooling", "epochs", "pairs"),
}
DECIDING_KEYS = {
    *FAMILY_KEYS,
    *MODEL_DECIDING_KEYS,
    *("lora_rank", "augment", "global_batch_size", "num_training_steps", "patience"),
    *("probe_scale", "calibrate"),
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
    if family is None and (name := entailment_model(given, data)):
        return name, "A model that has learnt whether one text follows from another."
    if family is None and _wants_encoder(given, data):
        if not data.english:
            return MULTILINGUAL_ENCODER, "Not all in English: a multilingual sentence encoder."
        if data.task.schema.pairs:
            return INTENT_ENCODER, "Pairs: a sentence encoder that can compare two texts."
        if len(data.task.schema.labels) >= MANY_LABELS:
            return INTENT_ENCODER, "Many labels: a sentence encoder that tells close topics apart."
        return GENERAL_ENCODER, "In English: a sentence encoder of both topic and tone."
    if family is not None and family != default_family():
        return family.default_model, "The family's base model."
    if not data.english:
        return MULTILINGUAL_MODEL, "The text is not all English."
    if family is None and data.task.labels_words and given.may_probe:
        return TAGGER, "English words: a cased model that has learnt to find names."
    return default_family().default_model, "The text is English."


def _wants_encoder(given: Hyperparameters, data: DataFacts) -> bool:
    if not (data.task.labels_whole_texts and given.may_probe) or given.pooling == "first":
        return False
    if not data.task.schema.pairs:
        return True
    return given.asks_for_probe or pair_reading(given, data) != "together"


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
    fine_tunes = draft.values.get("epochs") != 0 or _has_length(experiment, draft)
    if fine_tunes:
        _choose_probe_scale(draft, model, data)
    _choose_learning_rate(draft, data, fine_tunes)
    if _has_length(experiment, draft) and experiment.hyperparameters.epochs is None:
        draft.values.pop("epochs", None)  # A plug-in's default would be in the way.
    values = CONSTANTS.model_dump(exclude_none=True) | draft.values
    settings = Hyperparameters.parse("hyperparameters", values)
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


def _per_label(rows: int, data: DataFacts) -> float:
    return rows / max(len(data.task.schema.labels), 2)


def _has_few_rows(data: DataFacts) -> bool:
    return data.rows_after_test < SCARCE_ROWS


def _is_scarce(data: DataFacts) -> bool:
    return _has_few_rows(data) or _per_label(data.rows_after_test, data) < SCARCE_PER_LABEL


def _rests_on_names(data: DataFacts) -> bool:
    """Whether its labelling has only begun."""
    if data.pool is None:
        return False
    return data.scores_fewer_than(ENOUGH_SCORED) or _per_label(data.rows, data) < TO_TUNE_PER_LABEL


def _suits_probe(asked: Hyperparameters, model: ModelFacts, data: DataFacts) -> bool:
    """Whether the frozen model already tells such rows apart."""
    if data.task.labels_words:
        return model.is_tagger or str(model.name).endswith(MULTILINGUAL_MODEL)
    if probes_together(asked, model, data):
        return True
    if not (model.sentence_encoder and data.task.labels_whole_texts) or asked.pooling == "first":
        return False
    return not data.task.schema.pairs or pair_reading(asked, data) != "together"


def _choose_probe(draft: _Draft, model: ModelFacts, data: DataFacts) -> None:
    """Whether there is a probe, and what the head reads."""
    asked, encoder, task = draft.asked, model.sentence_encoder, data.task
    obstacle = _why_nothing_pools(asked, model)
    if obstacle:
        # So that one YAML serves a teacher and its student.
        keys = ("pooling", "probe", "names_as_rows", "pairs")
        left_out = [key for key in keys if _is_on(asked, key)]
        if left_out:
            draft.notes.append(f"{obstacle}, so these are left out: {', '.join(left_out)}.")
        draft.values |= {"pooling": "first", "probe": False, "names_as_rows": False}
        draft.values["pairs"] = "together"
        return
    if _suits_probe(asked, model, data):
        draft.choose("probe", True, "The head is fitted first, on the frozen model.")
    draft.choose("probe", asked.epochs == 0)
    has_probe = draft.values["probe"]

    if not (task.schema.pairs and task.labels_whole_texts):
        draft.values["pairs"] = "together"
    elif probes_together(asked, model, data):
        draft.choose("pairs", "together", WHY_READ["together"])
    elif has_probe:
        # Another model gets the probe alone, which does better apart.
        reading = pair_reading(asked, data) if encoder else "apart"
        draft.choose("pairs", reading, WHY_READ[reading])
    draft.choose("pairs", "together")
    needs_pooling = (has_probe and not task.labels_words) or draft.values["pairs"] != "together"
    if encoder and (needs_pooling or (task.labels_whole_texts and not task.schema.pairs)):
        draft.choose("pooling", encoder.pooling, "The model's own.")
    draft.choose("pooling", "mean" if needs_pooling else "first")
    if needs_pooling and draft.values["pooling"] == "first":
        key, off = ("probe", "false") if has_probe else ("pairs", "together")
        raise UserError(
            f"hyperparameters.{key} fits a head on pooled tokens. Set pooling: mean, or "
            f"{key}: {off}."
        )


def _is_on(settings: Hyperparameters, key: str) -> bool:
    return getattr(settings, key) not in (None, False, "first", "together")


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
        texts = 1 if draft.values["pairs"] == "together" else 2
        length, reason = texts * encoder.max_length, "The model's own. "
    else:
        length, reason = BENCHMARK_LENGTH if data.is_benchmark else LONGEST, ""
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
    can_be_rows = bool(schema.labels) and data.task.labels_whole_texts and not schema.pairs
    if has_probe and data.pool and (data.pool.is_asked_for or _are_words(schema.labels)):
        draft.choose("names_as_rows", True, "The labels' names and the unlabelled rows count too.")
    elif has_probe and can_be_rows and _are_words(schema.labels):
        draft.choose("names_as_rows", True, "Each label's name is one more row of it.")
    draft.choose("names_as_rows", False)
    if draft.values["names_as_rows"] and not has_probe:
        draft.warnings.append("There is no hyperparameters.probe, so names_as_rows does nothing.")
    elif draft.values["names_as_rows"] and not can_be_rows:
        draft.notes.append("names_as_rows needs single texts and named labels, so it is left out.")
        draft.values["names_as_rows"] = False

    if data.pool and not (_are_words(schema.labels) or data.pool.descriptions):
        draft.warnings.append(
            "The labels' names say little about their texts. Describe each in data.label_names, "
            "as `name: description`, or label more rows."
        )

    # Each of several labels is rare beside its absence.
    has_rare_labels = data.imbalanced or data.task.takes_several_labels
    if has_probe and has_rare_labels and not (draft.asked.plugged_loss or _rests_on_names(data)):
        # With several labels, the fitted thresholds undo what `balanced` overshoots.
        weights = "balanced" if data.task.takes_several_labels else "softened"
        draft.choose("class_weights", weights, "Or the probe would ignore rare labels.")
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
    """The batch, the epochs, and which steps may be kept."""
    asked, has_probe = draft.asked, draft.values["probe"]
    if asked.epochs == 0 and not has_probe:
        raise UserError("hyperparameters.epochs is 0, and there is no probe to train. Raise it.")
    has_more_text = asked.teacher and (asked.augment or experiment.data.unlabeled)
    is_small = data.train_rows < SMALL_FILE_ROWS and not has_more_text
    batch = SMALL_BATCH if is_small else CONSTANTS.global_batch_size
    draft.choose("global_batch_size", batch)

    epochs: float = model.family.least_epochs
    if has_probe and _suits_probe(asked, model, data):
        epochs = _epochs_after_probe(experiment, model, data, draft.values["pairs"])
        if epochs == 0 and _needs_steps(experiment, asked):
            epochs = MOST_EPOCHS_AFTER_PROBE
    elif has_probe and not _needs_steps(experiment, asked):
        epochs = 0
    elif not has_more_text:
        enough = math.ceil(ENOUGH_STEPS * draft.values["global_batch_size"] / data.train_rows)
        epochs = max(epochs, min(enough, MOST_EPOCHS))

    if not _has_length(experiment, draft):
        if epochs == 0:
            draft.choose("epochs", 0, "Only the head is fitted. Raise it to fine-tune too.")
        elif has_probe:
            draft.choose("epochs", epochs, "The probe is kept if it is better. 0 fits only that.")
        else:
            draft.choose("epochs", epochs)
        # A longer training than the recipe's may overfit, and then an earlier step is needed.
        is_ours = draft.values["epochs"] == epochs > 0
        if is_ours and is_small and not (asked.patience or data.is_benchmark):
            draft.choose("validation_interval", "end", "Too few rows to choose among the epochs.")
        if draft.values["epochs"] == 0:
            harmless = {"global_batch_size": batch, "probe_scale": 1}
            _warn_of_idle_settings(draft, CONSTANTS.model_dump() | harmless)
    draft.choose("validation_interval", "epoch")


def _choose_probe_scale(draft: _Draft, model: ModelFacts, data: DataFacts) -> None:
    """How fine-tuning leaves the probe. A regression's outputs, and a student's, have a size."""
    if not (draft.values["probe"] and data.task.schema.labels) or draft.asked.teacher:
        if draft.asked.shrinks_probe:
            draft.notes.append(
                "probe_scale needs a probe, labels and no teacher, so it is left out."
            )
            draft.values["probe_scale"] = 1.0
        return
    # The logits stay small, and only the calibration brings the probabilities back.
    can_shrink = data.task.labels_whole_texts and draft.values["calibrate"]
    if can_shrink and _suits_probe(draft.asked, model, data):
        draft.choose(
            "probe_scale", PROBE_SCALE, "Shrinks the probe's logits, so every row teaches."
        )
    if draft.values.get("probe_scale", 1) < 1:
        draft.choose("dropout", 0.0, "The probe was fitted without it.")


def _choose_learning_rate(draft: _Draft, data: DataFacts, fine_tunes: bool) -> None:
    shrinks = fine_tunes and draft.values.get("probe_scale", 1) < 1
    if shrinks and data.task.takes_several_labels and not data.task.schema.pairs:
        reason = "Several labels a row leave the encoder more to learn."
        draft.choose("learning_rate", SEVERAL_LABELS_RATE, reason)
    draft.choose("learning_rate", CONSTANTS.learning_rate)


def _epochs_after_probe(
    experiment: Experiment, model: ModelFacts, data: DataFacts, pairs: str
) -> float:
    """Two epochs for a large file, and a part of that for a smaller one, plus the extra tokens."""
    if _rests_on_names(data):
        return 0
    if data.task.schema.pairs:
        return pair_epochs(pairs, experiment, data)
    length = float(model.tokens.clip(max=LONGEST).mean()) if len(model.tokens) else USUAL_TOKENS
    # The folds of a few long texts would take an hour, and the probe has much to go by.
    if length > LONG_TEXT and _has_few_rows(data):
        return 0
    epochs = LARGE_FILE_EPOCHS * min(data.rows / SMALL_FILE_ROWS, 1)
    epochs += EXTRA_TOKENS / (data.rows * length)
    return round(min(epochs, MOST_EPOCHS_AFTER_PROBE), 1)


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
    if data.scores_fewer_than(FEWEST_SCORED):
        return 0
    if keys.fold_count and one_model:
        raise UserError(FOLDS_NEED_RUN)
    if keys.folds not in (None, "auto"):
        return keys.fold_count
    wants_validation = keys.validation or keys.holdout or keys.max_validation_rows
    if wants_validation or one_model or experiment.searcher.name == "adaptive_asha":
        return 0
    if settings.teacher:  # It has seen the training rows, so folds would have few to score.
        return 0
    needs_every_row = (settings.probe and _is_scarce(data)) or data.scores_fewer_than(SCARCE_ROWS)
    if keys.folds == "auto" or (needs_every_row and keys.train is not None):
        return TRAINED_FOLDS if fine_tunes else PROBE_FOLDS
    return 0
