"""The logits of many rows: [rows, outputs], or an array of arrays where rows differ in length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ragged(rows: Sequence[Array]) -> Array:
    """[rows] of arrays. It can be indexed, split and concatenated as a table can."""
    return np.fromiter(rows, object, len(rows))


def flat(logits: Array) -> Array:
    """The rows laid end to end."""
    return np.concatenate(list(logits)) if logits.dtype == object else logits


def in_row_order(numbers: Sequence[Array], batches: Sequence[Array]) -> Array:
    """Join the batches' logits. `numbers` says which rows each batch held."""
    logits: Array = np.concatenate(batches)[np.concatenate(numbers).argsort()]
    return logits
