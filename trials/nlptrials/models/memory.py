"""Running out of memory: smaller batches where they change nothing, and else what to lower."""

import contextlib
import os
from collections.abc import Callable, Iterator

import numpy as np

from nlptrials.data.examples import Ints
from nlptrials.errors import RunFailed, UserError, first_line

BYTES_PER_TRAINED_WEIGHT = 16  # In fp32: itself, its gradient and AdamW's two moments.

TO_TRAIN = (
    "Raise hyperparameters.gradient_accumulation_steps, which splits a step and keeps its batch "
    "size; lower hyperparameters.max_seq_length or global_batch_size; or train a smaller model."
)
TO_VALIDATE = "Lower hyperparameters.max_seq_length or max_windows, or train a smaller model."
TO_PREDICT = "Shorten the longest texts, free the device, or on a GPU use --device cpu."
TO_LOAD = "Name a smaller model, free the device, or on a GPU use --device cpu."


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a class for it. The CPU's and cuBLAS raise a plain RuntimeError."""
    signs = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError" or said


@contextlib.contextmanager
def explaining_memory(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, RunFailed) or not is_out_of_memory(error):
            raise
        reason = first_line(error) or type(error).__name__
        raise RunFailed(f"Memory ran out while {doing}. {advice}\n{reason}") from error


def in_halves(score: Callable[[Ints], object], rows: Ints) -> None:
    """Score the rows together, or in smaller batches if they do not fit."""
    try:
        score(rows)
        return
    except Exception as error:
        if len(rows) == 1 or not is_out_of_memory(error):
            raise
    for half in np.array_split(rows, 2):  # Outside the handler, whose frames hold the tensors.
        in_halves(score, half)


def refuse_too_many_weights(weights: int, keys: str) -> None:
    """The system would promise the memory, and kill the process when it came to use it."""
    needed = weights * BYTES_PER_TRAINED_WEIGHT
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise UserError(
            f"A model of {weights:,} weights needs {needed / 1e9:,.0f} GB of memory to train, and "
            f"this machine has {present / 1e9:,.0f} GB. Lower {keys}."
        )
