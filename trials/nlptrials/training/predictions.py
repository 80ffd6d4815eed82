"""Writes a run's predictions.jsonl and test_predictions.jsonl."""

import json
from pathlib import Path

import numpy as np

from nlptrials.data.examples import CHUNK_ROWS, Examples, named
from nlptrials.files import replacing
from nlptrials.tasks.base import Array, Task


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
