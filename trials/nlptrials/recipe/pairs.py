"""The recipe's rules for how a pair of texts is read."""

from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.recipe.facts import DataFacts

ROWS_TO_ALIGN = 750  # With fewer pairs, fine-tuning gains little on reading them apart.
ALIGNED_EPOCHS = 3  # The encoder has yet to learn to read two texts at once.
WHY_READ = {
    "apart": "Encodes each text by itself, and compares them.",
    "aligned": "Encodes both texts at once, and compares them.",
    "together": "",
}


def pair_reading(given: Hyperparameters, data: DataFacts) -> str:
    """How a sentence encoder should read the pairs."""
    if given.pairs:
        return given.pairs
    if given.probe is False or given.pooling == "first":
        return "together"
    if data.is_benchmark and not given.asks_for_probe:
        return "together"  # As for its published scores.
    return "aligned" if _has_rows_to_align(data) and given.epochs != 0 else "apart"


def _has_rows_to_align(data: DataFacts) -> bool:
    return data.rows_after_test >= ROWS_TO_ALIGN and not data.is_benchmark


def tries_both_readings(experiment: Experiment, data: DataFacts) -> bool:
    """Whether only held-out rows can tell if a file's pairs are best read apart or aligned."""
    given = experiment.hyperparameters
    if experiment.searcher.is_search or experiment.space:
        return False
    if given.pairs or given.pooling or given.model_name_or_path or given.model_type:
        return False
    if given.teacher or given.plugged_trial or not given.may_probe:
        return False
    return (
        bool(data.task.schema.pairs) and data.task.labels_whole_texts and _has_rows_to_align(data)
    )
