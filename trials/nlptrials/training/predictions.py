"""Writes a run's predictions, and the logits that a checkpoint keeps for them."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from nlptrials.data.examples import CHUNK_ROWS, Examples, named
from nlptrials.files import replacing
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.outputs import flat, ragged


def write_predictions(path: Path, examples: Examples, logits: Array, task: Task) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for start in range(0, len(examples), CHUNK_ROWS):
            numbers = np.arange(start, min(start + CHUNK_ROWS, len(examples)))
            part = examples.take(numbers)
            gold, predictions = task.gold(part.gold), task.predictions(logits[numbers], part)
            for index, texts in enumerate(part.tuples()):
                row = {"row": start + index, **named(texts)}
                row |= {"gold": gold[index], **predictions[index]}
                print(json.dumps(row | {"logits": logits[start + index].tolist()}), file=file)


def save_logits(path: Path, logits: Array) -> None:
    ends = {"ends": np.cumsum([len(row) for row in logits])} if logits.dtype == object else {}
    save_file({"logits": flat(logits), **ends}, path)


def load_logits(path: Path) -> Array:
    saved = load_file(path)
    return (
        ragged(np.split(saved["logits"], saved["ends"][:-1]))
        if "ends" in saved
        else saved["logits"]
    )
