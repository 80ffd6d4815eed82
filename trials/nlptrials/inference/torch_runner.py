"""Runs a torch model over rows, on its device and in its precision."""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.batching import scoring_batches
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, Tokens
from nlptrials.errors import RunFailed
from nlptrials.io.cache import Cache
from nlptrials.models import half
from nlptrials.models.base import TextModel
from nlptrials.models.devices import autocast, choose_device, reusing_memory, scoring_budget
from nlptrials.models.kernels import fastest_kernel
from nlptrials.models.memory import TO_VALIDATE, explaining_memory, in_halves
from nlptrials.models.source import Source
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.outputs import in_row_order, joined_parts

# Copying outputs to the host waits for a GPU, so batches queue up to this many tokens and logits.
MOST_WAITING = 1_000_000


class TorchRunner:
    def __init__(self, model: TextModel, precision: str = "fp32") -> None:
        self.model, self.precision = model.eval(), precision

    @property
    def parts(self) -> tuple[object, ...]:
        return (getattr(self.model, "features", None),)

    @torch.inference_mode()
    def run(
        self, tokens: Tokens, keep: Callable[[Array, Batch], None], progress: console.Progress
    ) -> None:
        device = self.model.device
        budget = scoring_budget(device)
        batches = scoring_batches(tokens.sizes, budget)
        waiting: list[tuple[Tensor, Batch]] = []

        def start(rows: Ints) -> None:
            batch = tokens.batch(rows)
            with autocast(device, self.precision):
                if len(batch.ids) > budget and len(batch.lengths) > 1:  # One row of many windows.
                    parts = [self._on_host(self.model(part)) for part in batch.parts(budget)]
                    keep(joined_parts(parts), batch)
                else:
                    waiting.append((self.model(batch), batch))

        # One batch has nothing to reuse, and the next call would fault its memory in again.
        with reusing_memory() if len(batches) > 1 else contextlib.nullcontext():
            for rows in batches:
                in_halves(start, rows)
                progress.update(len(rows))
                held = sum(outputs.numel() + len(batch.ids) for outputs, batch in waiting)
                if held >= MOST_WAITING or rows is batches[-1]:
                    for outputs, batch in waiting:
                        keep(self._on_host(outputs), batch)
                    waiting.clear()

    @torch.inference_mode()
    def embeddings(self, tokens: Tokens) -> Array:
        """[rows, width], of a model that pools."""
        device, batches, found = self.model.device, [], []

        def embed_rows(rows: Ints) -> None:
            with autocast(device, self.precision):
                found.append(self.model.embeddings(tokens.batch(rows)))
            batches.append(rows)

        with (
            explaining_memory("embedding", TO_VALIDATE),
            reusing_memory(),
            console.progress("Embedding", len(tokens), "rows") as progress,
        ):
            for rows in scoring_batches(tokens.sizes, scoring_budget(device)):
                in_halves(embed_rows, rows)
                progress.update(len(rows))
        return in_row_order(batches, found)

    def _on_host(self, outputs: Tensor) -> Array:
        found = outputs.cpu().numpy()
        if self.precision == "fp16" and not np.isfinite(found).all():
            raise RunFailed("The model overflows in fp16. Use --precision bf16 or fp32.")
        return found


def open_runner(
    source: Source, task: Task, settings: Hyperparameters, device: str, precision: str, cache: Cache
) -> TorchRunner:
    chosen = choose_device(device)
    precision = half.choose_precision(precision, chosen)
    network = source.build(task, settings)
    if precision != "fp32":
        half.narrow(network, precision)
    elif chosen.type == "cpu" and network.has_kernel_choice:
        network.kernel = fastest_kernel(cache)
    return TorchRunner(network.to(chosen), precision)
