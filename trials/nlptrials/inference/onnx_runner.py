"""Runs an ONNX export with NumPy alone, as importing torch would take most of a short job."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nlptrials import console
from nlptrials.data.batching import CPU_SCORING_TOKENS, scoring_batches
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, Tokens, offsets_of
from nlptrials.models.exported import OnnxGraph
from nlptrials.models.memory import in_halves
from nlptrials.tasks.outputs import NEVER, Array, joined_parts

if TYPE_CHECKING:
    from nlptrials.models.base import TextModel


class OnnxRunner:
    parts = ()

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph = graph

    @cached_property
    def model(self) -> "TextModel":
        from nlptrials.models.exported_model import ExportedModel

        return ExportedModel(self.graph.manifest, self.graph.file, self.graph).eval()

    def run(
        self, tokens: Tokens, keep: Callable[[Array, Batch], None], progress: console.Progress
    ) -> None:
        def score(rows: Ints) -> None:
            batch = tokens.batch(rows)
            if len(batch.ids) > CPU_SCORING_TOKENS:  # One row, of any number of windows.
                parts = batch.parts(CPU_SCORING_TOKENS)
                keep(joined_parts([self._outputs(part) for part in parts]), batch)
            else:
                keep(self._outputs(batch), batch)

        for rows in scoring_batches(tokens.sizes, CPU_SCORING_TOKENS):
            in_halves(score, rows)
            progress.update(len(rows))

    def _outputs(self, batch: Batch) -> Array:
        """What `TextModel.forward` gives: the mean over a row's windows, or each token's logits."""
        logits = self.graph.sequence_logits(batch)
        if logits.ndim == 3:
            return np.where(batch.real[..., None], logits, np.float32(NEVER))
        sums: Array = np.add.reduceat(logits, offsets_of(batch.windows)[:-1])
        return sums / batch.windows[:, None].astype(np.float32)
