"""What every network provides, and what it is built from."""

import abc
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.data.tokens import Batch
from nlptrials.models.devices import to_device
from nlptrials.tasks import Task


class TextModel(nn.Module, abc.ABC):
    kernel = "native"  # How fp32 matrices are multiplied on a CPU, for a model with a choice.
    scale, shift = 1.0, 0.0  # Applied to the outputs in training, and folded in when saved.

    @abc.abstractmethod
    def sequence_logits(self, batch: Batch) -> Tensor:
        """[sequences, outputs]"""

    @property
    @abc.abstractmethod
    def output_layer(self) -> nn.Linear: ...

    @property
    @abc.abstractmethod
    def word_embeddings(self) -> nn.Embedding: ...

    @abc.abstractmethod
    def write(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        """Write these weights, the tokenizer and whatever else its `Source` reads."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def has_kernel_choice(self) -> bool:
        return False

    def forward(self, batch: Batch) -> Tensor:
        """[rows, outputs] in fp32: the mean over each row's windows."""
        logits = self.sequence_logits(batch).float()
        if len(batch.lengths) != len(batch.rows):
            owners = np.repeat(np.arange(len(batch.rows)), batch.windows)
            shares = (owners == np.arange(len(batch.rows))[:, None]) / batch.windows[:, None]
            with torch.autocast("cuda" if logits.is_cuda else "cpu", enabled=False):
                logits = to_device(shares.astype(np.float32), self.device) @ logits
        return logits * self.scale + self.shift

    def saved_weights(self) -> dict[str, Tensor]:
        """On the CPU, with the output scale folded into the last layer."""
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        last = next(name for name, module in self.named_modules() if module is self.output_layer)
        if (self.scale, self.shift) != (1.0, 0.0):
            weights[f"{last}.weight"] = weights[f"{last}.weight"] * self.scale
            weights[f"{last}.bias"] = weights[f"{last}.bias"] * self.scale + self.shift
        return weights


class Source(abc.ABC):
    """A model's tokenizer and description. No weights are read until `build`."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # Hyperparameters that suit this kind of model.
    backends: ClassVar[tuple[str, ...]] = ("eager",)

    name: str
    model_type: str
    tokenizer: Tokenizer
    mask_token: str  # Or the token for an unknown word, if it has none.
    max_length: int | None = None  # The longest sequence that it can read.
    schema: Schema | None = None  # What its head was trained for, if it has one.
    reading: Mapping[str, Any] | None = None  # How we cut its texts, if we trained it.

    @abc.abstractmethod
    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        """The network, with an output layer of the task's size."""
