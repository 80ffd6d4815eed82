"""Which unlabelled row to ask about next.

The best stands for many rows that the probe is unsure of, and that no labelled row is like. So a
topic with no label yet comes up, and a lone odd text does not. This is uncertainty herding (Bae,
Oliveira and Sutherland, 2025).
"""

import numpy as np
import scipy

from nlptrials.tasks.base import Array, Task

CANDIDATES = 2000  # Each is compared with every other.
NEAR_DUPLICATE = 0.9  # The cosine of two centred embeddings.
LEAST_DOUBT = 1e-6


def doubts(task: Task, logits: Array) -> Array:
    """[rows] 1 where another answer is as likely, and 0 where none is."""
    if task.takes_several_labels:
        return np.asarray(2 * scipy.special.expit(-np.abs(logits).min(1)))
    second, first = np.sort(scipy.special.softmax(logits, 1), 1)[:, -2:].T
    return np.asarray(1 - (first - second))


class Picker:
    def __init__(self, candidates: Array, doubt: Array, labelled: Array, centre: Array) -> None:
        """`candidates` and `labelled` are embeddings."""
        self.centre, self.doubt = centre, doubt.astype(np.float32) + LEAST_DOUBT
        self.candidates = self._unit(candidates)
        self.likeness = self._likeness(candidates)  # [candidates, candidates]
        self.covered = np.zeros(len(candidates), np.float32)  # By the likest labelled row.
        self.cover(labelled)

    def cover(self, labelled: Array) -> None:
        for start in range(0, len(labelled), CANDIDATES):
            likest = self._likeness(labelled[start : start + CANDIDATES]).max(0)
            self.covered = np.maximum(self.covered, likest)

    def pick(self, allowed: Array | bool = True) -> int | None:
        """A candidate's place, or None if each is nearly the same as a labelled or picked row."""
        allowed = allowed & (self.covered < NEAR_DUPLICATE**2)
        if not allowed.any():
            return None
        gains = np.maximum(self.likeness - self.covered, 0) @ self.doubt
        best = int(np.where(allowed, gains, -1).argmax())
        self.covered = np.maximum(self.covered, self.likeness[best])
        self.covered[best] = 1
        return best

    def _likeness(self, embeddings: Array) -> Array:
        return np.asarray(np.maximum(self._unit(embeddings) @ self.candidates.T, 0) ** 2)

    def _unit(self, embeddings: Array) -> Array:
        centred = embeddings - self.centre
        return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12))
