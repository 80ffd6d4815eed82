"""A sentence encoder: the normalised mean of a transformer's last states, then one linear layer."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from nlptrials.data.tokens import Batch, offsets_of
from nlptrials.models import mean_layer
from nlptrials.models.padded import PaddedModel
from nlptrials.models.plugged import HeadedModel
from nlptrials.tasks.base import Array, Task


class MeanPooling(nn.Module):
    role, name = "pooling", "mean"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """From [sequences, length, width] to [sequences, width], of mean 0 and variance 1."""
        shares = (mask / mask.sum(1, keepdim=True)).to(states.dtype)
        mean = (states * shares[..., None]).sum(1)
        # A layer norm, and not a division by the length, as transformers' BERT can repeat it.
        return functional.layer_norm(mean, (self.width,), eps=1e-12)


class PooledModel(HeadedModel):
    def __init__(self, body: PaddedModel, task: Task) -> None:
        super().__init__(body, MeanPooling(body.network.config.hidden_size), task)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def embeddings(self, batch: Batch) -> Array:
        """What the output layer reads, [rows, width]: the mean over a row's windows."""
        pooled = self.sequence_features(batch).float().numpy(force=True)
        sums: Array = np.add.reduceat(pooled, offsets_of(batch.windows)[:-1])
        return sums / batch.windows[:, None].astype(np.float32)

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        if form == "transformers" and mean_layer.fits(self.body.network.config):
            return None
        return super().refusal(form, remove_padding)

    def write_body(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        if not mean_layer.fits(self.body.network.config):
            return super().write_body(folder, weights, max_length)
        network, saved = mean_layer.as_classifier(self.body.network, weights)
        PaddedModel(network, self.body.tokenizer, self.task_head).write(folder, saved, max_length)
