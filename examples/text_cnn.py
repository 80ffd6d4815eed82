"""A convolutional text classifier (Kim, 2014), as a plug-in. docs/extending.md explains it.

nlptrials run experiments/demo.yaml hyperparameters.plugins=examples/text_cnn.py \\
    hyperparameters.model_type=cnn hyperparameters.model_name_or_path=null \\
    hyperparameters.learning_rate=null
"""

from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import nlptrials


class TextCNN(nlptrials.Family):
    name = "cnn"
    description = "convolutions over words, and the largest value of each"
    # `filters` and `windows` are new hyperparameters. The others are new defaults for ours.
    defaults: ClassVar[dict[str, Any]] = {
        "filters": 100,
        "windows": [1, 3, 5],
        "embedding_size": 64,
        "dropout": 0.3,
        "learning_rate": 3e-3,
    }

    def __init__(self, vocab_size: int, settings: SimpleNamespace) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, settings.embedding_size)
        nn.init.normal_(self.words.weight, std=0.1)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(settings.embedding_size, settings.filters, window, padding="same")
            for window in settings.windows
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.width = settings.filters * len(settings.windows)  # nlptrials adds the last layer.

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        # Padding must change nothing, so it is zero going in and coming out.
        real = mask[:, None]  # [batch, 1, length]
        vectors = self.words(ids).transpose(1, 2) * real
        pooled = [(layer(vectors).relu() * real).amax(2) for layer in self.convolutions]
        features: Tensor = self.dropout(torch.cat(pooled, 1))
        return features


PLUGINS = [TextCNN]
