"""The recipe's rules for how a pair of texts is read."""

import re

from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.data.user_files.columns import flattened
from nlptrials.recipe.facts import DataFacts, ModelFacts

ENTAILMENT_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
# It is several times slower, so it is never tried on a guess, nor fine-tuned by default.
MULTILINGUAL_ENTAILMENT_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
ROWS_TO_FINE_TUNE = 750  # With fewer pairs, fine-tuning gains little on a probe.
PAIR_EPOCHS = {
    "apart": 0,
    "aligned": 3,  # The encoder has yet to learn to read two texts at once.
    "together": 2,
}
WHY_READ = {
    "apart": "Encodes each text by itself, and compares them.",
    "aligned": "Encodes both texts at once, and compares them.",
    "together": "Encodes both texts as one.",
}


def pair_reading(given: Hyperparameters, data: DataFacts) -> str:
    """How a sentence encoder should read the pairs."""
    if given.pairs:
        return given.pairs
    if given.probe is False or given.pooling == "first":
        return "together"
    if data.is_benchmark and not given.asks_for_probe:
        return "together"  # As for its published scores.
    return "aligned" if _has_rows_to_fine_tune(data) and given.epochs != 0 else "apart"


def entailment_model(given: Hyperparameters, data: DataFacts) -> str | None:
    """For an experiment that names no model, if its pairs should be read by one of these."""
    is_asked_for = given.pairs == "together"
    if not (_may_probe_together(given, data) and (is_asked_for or _is_entailment(data))):
        return None
    return ENTAILMENT_MODEL if data.english else MULTILINGUAL_ENTAILMENT_MODEL


def probes_together(given: Hyperparameters, model: ModelFacts, data: DataFacts) -> bool:
    """Whether the model gets a probe on two texts that it reads as one."""
    if not (model.relates_pairs and _may_probe_together(given, data)):
        return False
    is_ours = model.built_with or str(model.name).endswith(MULTILINGUAL_ENTAILMENT_MODEL)
    # With a probe, `pipeline` could not run another family, and BART could not train.
    return bool(given.asks_for_probe or is_ours or model.family.tanh_head)


def pair_epochs(reading: str, experiment: Experiment, data: DataFacts) -> int:
    """After the probe. Of the readings that a file tries, only one is fine-tuned."""
    given = experiment.hyperparameters
    is_only_reading = given.pairs and "pairs" not in experiment.searched
    is_asked_for = given.model_name_or_path or (is_only_reading and data.english)
    fine_tunes = _has_rows_to_fine_tune(data) if is_asked_for else _fine_tunes_together(data)
    return 0 if reading == "together" and not fine_tunes else PAIR_EPOCHS[reading]


def readings_to_try(experiment: Experiment, data: DataFacts) -> list[str]:
    """Those that only held-out rows can choose among, or none. The rule's own is the first."""
    given = experiment.hyperparameters
    if experiment.searcher.is_search or experiment.space:
        return []
    if given.pairs or given.pooling or given.model_name_or_path or given.model_type:
        return []
    if given.teacher or given.plugged_trial or not _may_probe_together(given, data):
        return []
    if data.scores_fewer_than(FEWEST_SCORED):
        return []
    aligns = _has_rows_to_fine_tune(data) and not _fine_tunes_together(data)
    readings = ["aligned", "apart"] if aligns else ["apart"]
    if _is_entailment(data):
        readings.insert(0, "together")
    elif data.english:  # It may be entailment all the same, or something near it.
        readings.append("together")
    return readings if len(readings) > 1 else []


def _may_probe_together(given: Hyperparameters, data: DataFacts) -> bool:
    """Not on a benchmark, as the entailment models have trained on one of them."""
    if data.is_benchmark or not (data.task.schema.pairs and data.task.labels_whole_texts):
        return False
    return given.may_probe and given.pooling != "first" and not given.comparison


def _is_entailment(data: DataFacts) -> bool:
    """Whether the names of its labels or its columns say so."""
    schema = data.task.schema
    names = " ".join([*schema.labels, *map(str, flattened(schema.columns.get("text")))])
    return re.search("entail|contradic|pr[eéä]mis", names, re.IGNORECASE) is not None


def _fine_tunes_together(data: DataFacts) -> bool:
    return _is_entailment(data) and _has_rows_to_fine_tune(data) and data.english


def _has_rows_to_fine_tune(data: DataFacts) -> bool:
    return data.rows_after_test >= ROWS_TO_FINE_TUNE and not data.is_benchmark
