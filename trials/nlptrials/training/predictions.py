"""Writes a run's predictions, and the logits that a checkpoint keeps for them."""

import heapq
import json
import shutil
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from nlptrials.data.examples import Examples, Ints, named
from nlptrials.errors import RunFailed, UserError, first_line
from nlptrials.files import link_or_copy, replacing
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.outputs import MANY_OUTPUTS, flat, ragged, rows_at_once
from nlptrials.training.saved import read_predictions

LIKELIEST = 10  # With many labels, how many of a row's probabilities are written.


def write_predictions(
    path: Path,
    examples: Examples,
    logits: Array,
    task: Task,
    saved: Path | None = None,
    folds: Ints | None = None,
) -> None:
    """With many labels, the logits go into a file of their own. `saved` is one that holds them."""
    labels = len(task.schema.labels)
    if many := labels > MANY_OUTPUTS:
        with replacing(logits_beside(path)) as draft:
            if saved:
                link_or_copy(saved, draft)
            else:
                save_logits(draft, logits)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for start in range(0, len(examples), size := rows_at_once(labels)):
            numbers = np.arange(start, min(start + size, len(examples)))
            part = examples.take(numbers)
            gold, predictions = task.gold(part.gold), task.predictions(logits[numbers], part)
            for index, texts in enumerate(part.tuples()):
                row = {"row": start + index, **named(texts)}
                row |= {"gold": gold[index], **predictions[index]}
                if part.groups is not None and "group" in task.schema.columns:
                    row["group"] = int(part.groups[index])
                if folds is not None:
                    row["fold"] = int(folds[start + index])
                row = _brief(row) if many else row | {"logits": logits[start + index].tolist()}
                print(json.dumps(row), file=file)


def _brief(row: Prediction) -> Prediction:
    """With the probabilities of the likeliest labels, and of those that are gold or predicted."""
    if not isinstance(chances := row.get("probabilities"), dict):
        return row
    gold = row["gold"] if isinstance(row["gold"], list) else [row["gold"]]
    named = [label for label in (*gold, *row.get("labels", ())) if isinstance(label, str)]
    kept = [*heapq.nlargest(LIKELIEST, chances, key=chances.__getitem__), *named]
    return row | {"probabilities": {label: chances[label] for label in kept if label in chances}}


def copy_predictions(source: Path, target: Path) -> None:
    if logits_beside(source).exists():
        with replacing(logits_beside(target)) as draft:
            link_or_copy(logits_beside(source), draft)
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def logits_beside(predictions: Path) -> Path:
    return predictions.with_suffix(".safetensors")


def read_with_logits(folder: Path, name: str = "predictions.jsonl") -> list[Prediction]:
    """The lines of a run's predictions.jsonl, each with its logits, wherever those are kept."""
    rows, path = read_predictions(folder, name), logits_beside(folder / name)
    if not rows or "logits" in rows[0]:
        return rows
    logits = load_logits(path, "Restore it, or repeat the run in another folder.")
    if len(logits) != len(rows):
        raise ValueError(f"{len(rows)} predictions for {len(logits)} rows of logits")
    return [row | {"logits": logits[row["row"]]} for row in rows]


def save_logits(path: Path, logits: Array) -> None:
    ends = {"ends": np.cumsum([len(row) for row in logits])} if logits.dtype == object else {}
    try:
        save_file({"logits": flat(logits), **ends}, path)
    except SafetensorError as error:  # It gives no errno.
        raise RunFailed(
            f"Could not write the logits in {path.parent}: {error}. "
            "If the disk is full, free some space, and repeat the command."
        ) from error


def load_logits(path: Path, advice: str = "Restore it.") -> Array:
    try:
        saved = load_file(path)
        logits: Array = saved["logits"]
    except (OSError, SafetensorError, KeyError) as error:
        raise UserError(f"{path} is damaged or missing ({first_line(error)}). {advice}") from error
    return ragged(np.split(logits, saved["ends"][:-1])) if "ends" in saved else logits
