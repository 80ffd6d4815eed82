"""`TextModel` is a network."""

import abc
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from nlptrials.data.decision import Decision
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.devices import to_device
from nlptrials.tasks.head import TaskHead
from nlptrials.tasks.outputs import NEVER, Array

# From ids, mask and segments, each [batch, length] and padded on the right, to logits.
Graph = Callable[[Tensor, Tensor, Tensor], Tensor]


class TextModel(nn.Module, abc.ABC):
    kernel = "native"  # How fp32 matrices are multiplied on a CPU, for a model with a choice.
    scale, shift = 1.0, 0.0  # Applied to the outputs in training, and folded in when saved.
    task_head = TaskHead()
    reads_segments = False
    pools = False  # Whether it has `embeddings`.
    padding_id = 0

    @abc.abstractmethod
    def sequence_logits(self, batch: Batch) -> Tensor:
        """[sequences, outputs], or [sequences, longest, outputs] for a task of tokens."""

    @abc.abstractmethod
    def graph(self, remove_padding: bool) -> Graph:
        """The forward pass for an export to trace: tensor operations alone, and no fixed shape."""

    def embeddings(self, batch: Batch) -> Array:
        """What the output layer reads, [rows, width]."""
        raise NotImplementedError

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        """Why it cannot be exported in this form, if it cannot."""
        if form == "transformers":
            return "transformers cannot run it"
        if remove_padding:
            return "its family has no padding-free encoder"
        return None

    @property
    @abc.abstractmethod
    def output_layer(self) -> nn.Linear: ...

    @property
    @abc.abstractmethod
    def word_embeddings(self) -> nn.Embedding | None: ...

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
        """fp32 logits: [rows, outputs], the mean over a row's windows; or those of each token."""
        logits = self.sequence_logits(batch).float()
        if logits.ndim == 3:
            return logits.masked_fill(to_device(~batch.real[..., None], self.device), NEVER)
        if len(batch.lengths) != len(batch.rows):
            owners = np.repeat(np.arange(len(batch.rows)), batch.windows)
            shares = (owners == np.arange(len(batch.rows))[:, None]) / batch.windows[:, None]
            with torch.autocast("cuda" if logits.is_cuda else "cpu", enabled=False):
                logits = to_device(shares.astype(np.float32), self.device) @ logits
        return logits * self.scale + self.shift

    def padded_inputs(self, batch: Batch) -> list[Tensor]:
        """The batch's ids, mask and segments, as a `Graph` takes them."""
        tables = (
            batch.padded(batch.ids, self.padding_id),
            batch.real,
            batch.padded(batch.segments),
        )
        return [to_device(table.astype(np.int64), self.device) for table in tables]

    def saved_weights(self, decision: Decision | None = None) -> dict[str, Tensor]:
        """On the CPU, with the output scale and the calibration folded into the last layer."""
        decision = decision or Decision()
        temperature = decision.temperature or 1.0
        scale, shift = self.scale / temperature, self.shift / temperature + decision.shift
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        last = next(name for name, module in self.named_modules() if module is self.output_layer)
        if (scale, shift) != (1.0, 0.0):
            weights[f"{last}.weight"] = weights[f"{last}.weight"] * scale
            if self.output_layer.bias is not None:
                weights[f"{last}.bias"] = weights[f"{last}.bias"] * scale + shift
        return weights


def read_weights(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {file}: {error}. Restore it.") from error
