"""`TextModel` is a network. A `Source` describes one, and builds it."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.devices import to_device
from nlptrials.models.words import learn_words, with_start_marks
from nlptrials.tasks import Task
from nlptrials.tasks.head import TaskHead

if TYPE_CHECKING:
    from nlptrials.distillation.teacher import Teacher

NEVER = -1e4  # A logit that softmax gives nothing, and that half precision can hold.

# From ids, mask and segments, each [batch, length] and padded on the right, to logits.
Graph = Callable[[Tensor, Tensor, Tensor], Tensor]


class IncompleteCheckpoint(UserError):
    """It lacks something that the hyperparameter `key` can supply, though only in training."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class TextModel(nn.Module, abc.ABC):
    kernel = "native"  # How fp32 matrices are multiplied on a CPU, for a model with a choice.
    scale, shift = 1.0, 0.0  # Applied to the outputs in training, and folded in when saved.
    task_head = TaskHead()
    reads_segments = False
    padding_id = 0

    @abc.abstractmethod
    def sequence_logits(self, batch: Batch) -> Tensor:
        """[sequences, outputs], or [sequences, longest, outputs] for a task of tokens."""

    @abc.abstractmethod
    def graph(self, remove_padding: bool) -> Graph:
        """The forward pass for an export to trace: tensor operations alone, and no fixed shape."""

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        """Why it cannot be exported in this form, if it cannot."""
        if form == "transformers":
            return "transformers cannot run it, and its model/ folder is a plain one already"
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

    def saved_weights(self, temperature: float = 1.0) -> dict[str, Tensor]:
        """On the CPU, with the output scale and the temperature folded into the last layer."""
        scale, shift = self.scale / temperature, self.shift / temperature
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        last = next(name for name, module in self.named_modules() if module is self.output_layer)
        if (scale, shift) != (1.0, 0.0):
            weights[f"{last}.weight"] = weights[f"{last}.weight"] * scale
            if self.output_layer.bias is not None:
                weights[f"{last}.bias"] = weights[f"{last}.bias"] * scale + shift
        return weights


class Source(abc.ABC):
    """A model's tokenizer and description. No weights are read until `build`."""

    backends: ClassVar[tuple[str, ...]] = ("eager",)
    heads: ClassVar[tuple[TaskHead, ...]] = (TaskHead(),)  # Those that `check` lets it have.
    can_pool: ClassVar[bool] = False  # Whether it takes `pooling`, and so a probe.

    name: str
    defaults: Mapping[str, Any] = {}  # Hyperparameters that suit this model.
    model_type: str
    tokenizer: Tokenizer
    mask_token: str  # Or the token for an unknown word, if it has none.
    local_folder: Path | None = None  # Set for a model on the user's disk, not the hub's.
    device: str | None = None  # Set by an export that runs on one kind of device only.
    max_length: int | None = None  # The longest sequence that it can read.
    schema: Schema | None = None  # What its head was trained for, if it has one.
    reading: Mapping[str, Any] | None = None  # Its truncation settings, if nlptrials trained it.

    @abc.abstractmethod
    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        """The network, with an output layer of the task's size."""

    def set_prefix(self, prefix: str) -> None:
        """Have the tokenizer put this before each text. Only a pretrained model has use for one."""
        return None

    def check(self, task: Task, settings: Hyperparameters) -> None:
        """Refuse a head or adapters that this model cannot have."""
        if settings.lora_rank:
            raise UserError(
                f"LoRA needs a transformer, and {self.name} is none. "
                "Remove hyperparameters.lora_rank."
            )
        if settings.plugged_head or task.head not in self.heads:
            what = "hyperparameters.head" if settings.plugged_head else task.name
            raise UserError(f"{what} needs a transformer, and {self.name} is none. Name one.")


@dataclasses.dataclass(frozen=True)
class NewModel:
    """What a family sets up a model of random weights from."""

    settings: Hyperparameters
    named_tokenizer: Tokenizer | None
    texts: Examples
    teacher: "Teacher | None"
    cache: Cache

    def tokenizer(self, preferred: Tokenizer | None = None) -> Tokenizer:
        """The one that the user named, or the preferred one, or one learnt from the texts."""
        chosen = self.named_tokenizer or preferred or learn_words(self.texts, self.cache)
        return with_start_marks(chosen)


def read_weights(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {file}: {error}. Restore it.") from error
