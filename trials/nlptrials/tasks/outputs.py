"""The logits of many rows: [rows, outputs], or an array of arrays where rows differ in length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.examples import CHUNK_ROWS

Array = NDArray[Any]

NEVER = -1e4  # A logit that softmax gives nothing, and that half precision can hold.
MANY_OUTPUTS = 1000  # Beyond it, a value for each label of each row is too much to hold as text.
VALUES_AT_ONCE = 1_000_000


def ragged(rows: Sequence[Array]) -> Array:
    """[rows] of arrays. It can be indexed, split and concatenated as a table can."""
    return np.fromiter(rows, object, len(rows))


def flat(logits: Array) -> Array:
    """The rows laid end to end."""
    return np.concatenate(list(logits)) if logits.dtype == object else logits


def in_row_order(numbers: Sequence[Array], batches: Sequence[Array]) -> Array:
    """Join the batches' logits. `numbers` says which rows each batch held."""
    places = np.concatenate(numbers).argsort().argsort()
    logits = np.empty((len(places), *batches[0].shape[1:]), batches[0].dtype)
    for batch, end in zip(batches, np.cumsum([len(rows) for rows in numbers]), strict=True):
        logits[places[end - len(batch) : end]] = batch  # Joining them first would make a copy.
    return logits


def joined_parts(parts: Sequence[Array]) -> Array:
    """A model's outputs for one row, from those for its `Batch.parts`."""
    if parts[0].ndim == 2:
        return np.asarray(np.concatenate(parts).mean(0, keepdims=True))
    longest = max(part.shape[1] for part in parts)
    shape = (sum(map(len, parts)), longest, parts[0].shape[2])
    outputs, first = np.full(shape, NEVER, np.float32), 0
    for part in parts:
        outputs[first : first + len(part), : part.shape[1]] = part
        first += len(part)
    return outputs


def rows_at_once(outputs: int) -> int:
    """How many rows to turn into Python objects, or into doubles, at a time."""
    return CHUNK_ROWS if outputs <= MANY_OUTPUTS else max(VALUES_AT_ONCE // outputs, 1)
