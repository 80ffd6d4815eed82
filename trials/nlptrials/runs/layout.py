"""The names in a run folder. This imports nothing of ours, so every layer may read it."""

import os
from pathlib import Path

MARK = ".run.json"  # Makes a folder a run's.
LOCK = ".lock"
EXPERIMENT = "experiment.yaml"
BEST_EXPERIMENT = "best.yaml"
RESULT = "result.json"
REPORT = "report.html"
PREDICTIONS = "predictions.jsonl"
TEST_PREDICTIONS = "test_predictions.jsonl"
MODEL = "model"  # A checkpoint has one too.
MODEL_RECORD = "nlptrials.json"  # In a model's folder.
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
TRIALS = "trials"
FOLDS = "folds"  # In a trial's folder.
FINAL_MODEL = "final"  # Beside the trials' folders.
STEP_LOGITS = "logits"  # In a fold's folder.

# What a run may write. Anything else in its folder is the user's.
FILES = (
    *(EXPERIMENT, RESULT, MODEL, CHECKPOINTS, TENSORBOARD, TRIALS),
    *(PREDICTIONS, TEST_PREDICTIONS, REPORT, BEST_EXPERIMENT),
    *("predictions.safetensors", "test_predictions.safetensors"),
)


def trial_folder(search: Path, number: int) -> Path:
    return search / TRIALS / str(int(number))


def own_folder(model: str) -> Path:
    """Where a model's own files are, if it is local. Adapters are not merged."""
    folder = Path(os.path.realpath(os.path.expanduser(model)))
    return folder / MODEL if os.path.isdir(folder / MODEL) else folder


def is_ours(model: str) -> bool:
    """Whether nlptrials trained it. Any other model to start from counts as only pretrained."""
    return os.path.isfile(own_folder(model) / MODEL_RECORD)
