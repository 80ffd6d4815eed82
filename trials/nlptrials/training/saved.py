"""Finds and reads what a finished run or search has saved."""

import json
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError

# By result.json's keys.
BASELINES = {"majority": "majority baseline", "tfidf": "TF-IDF baseline", "probe": "frozen probe"}


def baseline_titles(schema: dict[str, Any] | None) -> dict[str, str]:
    """Without labels there is no majority, only one answer for every row."""
    return (
        BASELINES if (schema or {}).get("labels") else BASELINES | {"majority": "constant baseline"}
    )


def trial_folder(search: Path, number: int) -> Path:
    return search / "trials" / str(int(number))


def read_predictions(folder: Path, name: str = "predictions.jsonl") -> list[dict[str, Any]]:
    """The best model's prediction for each validation row, or each test row."""
    path = folder / name
    try:
        with path.open("rb") as lines:
            return [json.loads(line) for line in lines]
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Restore it, or repeat the run in another folder."
        ) from None
