"""A run's predictions, and the logits that a checkpoint keeps for them."""

import heapq
import json
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from nlptrials.data.examples import Ints, named
from nlptrials.errors import RunFailed, UserError, first_line
from nlptrials.files import link_or_copy, replacing
from nlptrials.runs import layout
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.held_out import Scored
from nlptrials.tasks.outputs import MANY_OUTPUTS, flat, ragged

LIKELIEST = 10  # With many labels, how many of a row's probabilities are written.


def write_predictions(
    path: Path,
    scored: Scored,
    truncated: NDArray[np.bool_],
    saved: Path | None = None,
    fold: Ints | None = None,
) -> None:
    """With many labels, the logits go into a file of their own. `saved` is one that holds them."""
    rows, schema = scored.rows, scored.task.schema
    many = len(schema.labels) > MANY_OUTPUTS
    if many:
        with replacing(logits_beside(path)) as draft:
            if saved:
                link_or_copy(saved, draft)
            else:
                save_logits(draft, scored.logits)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for number, (own, answer) in enumerate(zip(rows.each(), scored.answers(), strict=True)):
            in_file = number if rows.numbers is None else int(rows.numbers[number])
            line = {"row": in_file, **named(own), **answer}
            if truncated[number]:
                line["truncated"] = True
            if rows.columns is not None:
                line["columns"] = json.loads(rows.columns[number].as_py())
            if rows.groups is not None and "group" in schema.columns:
                line["group"] = int(rows.groups[number])
            if fold is not None:
                line["fold"] = int(fold[number])
            if many:
                line = _brief(line)
            else:
                line["logits"] = scored.logits[number].tolist()
            print(json.dumps(line), file=file)


def read_predictions(folder: Path, name: str = layout.PREDICTIONS) -> list[Prediction]:
    """The best model's prediction for each validation row, or each test row."""
    path = folder / name
    try:
        with path.open("rb") as lines:
            return [json.loads(line) for line in lines]
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Restore it, or repeat the run in another folder."
        ) from None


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


def read_with_logits(folder: Path, name: str = layout.PREDICTIONS) -> list[Prediction]:
    """The lines of a run's predictions.jsonl, each with its logits, wherever those are kept."""
    rows, path = read_predictions(folder, name), logits_beside(folder / name)
    if not rows or "logits" in rows[0]:
        return rows
    logits = load_logits(path, "Restore it, or repeat the run in another folder.")
    if len(logits) != len(rows):
        raise ValueError(f"{len(rows)} predictions for {len(logits)} rows of logits")
    return [row | {"logits": own} for row, own in zip(rows, logits, strict=True)]


def read_logits(folder: Path, task: Task) -> Array:
    """A finished run's calibrated logits for its held-out rows."""
    return task.saved_logits(read_with_logits(folder))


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


def save_step_logits(folder: Path, step: int, logits: Array) -> None:
    """Of a training that does not pick its own step. It keeps those of each validation."""
    (folder / layout.STEP_LOGITS).mkdir(parents=True, exist_ok=True)
    with replacing(folder / layout.STEP_LOGITS / f"{step}.safetensors") as draft:
        save_logits(draft, logits)


def saved_steps(folder: Path) -> set[int]:
    return {int(file.stem) for file in (folder / layout.STEP_LOGITS).glob("*.safetensors")}


def load_step_logits(folder: Path, step: int) -> Array:
    return load_logits(folder / layout.STEP_LOGITS / f"{step}.safetensors")
