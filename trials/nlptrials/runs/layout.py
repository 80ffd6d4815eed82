"""The names in a run folder. This imports nothing of ours, so every layer may read it."""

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
