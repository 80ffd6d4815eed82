"""A sentence encoder: a transformer's last states, pooled and normalised, then a linear layer."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nlptrials.data.tokens import Batch, offsets_of
from nlptrials.models import mean_layer
from nlptrials.models.padded import PaddedModel
from nlptrials.models.plugged import HeadedModel
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.outputs import NEVER


class Pooler(nn.Module):
    def __init__(self, mode: str, width: int) -> None:
        super().__init__()
        self.mode, self.width = mode, width

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """From [sequences, length, width] to [sequences, width], of mean 0 and variance 1."""
        # A layer norm, and not a division by the length, as transformers' BERT can repeat it.
        return functional.layer_norm(self._pooled(states, mask), (self.width,), eps=1e-12)

    def _pooled(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.mode == "cls":
            return states[:, 0]
        if self.mode == "max":
            return states.masked_fill(mask[..., None] == 0, NEVER).amax(1)
        lengths = mask.sum(1, keepdim=True)
        if self.mode == "last":
            shares = torch.ones_like(mask).cumsum(1) == lengths
        else:
            shares = mask / lengths
        return (states * shares.to(states.dtype)[..., None]).sum(1)


class PooledModel(HeadedModel):
    pooler_class: Callable[[str, int], nn.Module] = Pooler
    pools = True

    def __init__(self, body: PaddedModel, task: Task, pooling: str) -> None:
        super().__init__(body, self.pooler_class(pooling, body.network.config.hidden_size), task)
        # Whether it is saved as a classifier that transformers can run.
        self.saves_plainly = self.features.mode == "mean" and mean_layer.fits(body.network.config)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def embeddings(self, batch: Batch) -> Array:
        """The mean over a row's windows."""
        pooled = self.sequence_features(batch).float().numpy(force=True)
        sums: Array = np.add.reduceat(pooled, offsets_of(batch.windows)[:-1])
        return sums / batch.windows[:, None].astype(np.float32)

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        if form == "transformers" and self.saves_plainly:
            return None
        return super().refusal(form, remove_padding)

    def write_body(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        if not self.saves_plainly:
            return super().write_body(folder, weights, max_length)
        network, saved = mean_layer.as_classifier(self.body.network, weights)
        network.config.update(self.body.saved_config)
        PaddedModel(network, self.body.tokenizer, self.task_head).write(folder, saved, max_length)
