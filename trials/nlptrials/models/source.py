"""A `Source` describes a model, and builds it. Nothing here imports torch."""

import abc
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tokenizers import Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Schema
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.words import learn_words, with_start_marks
from nlptrials.tasks import Task
from nlptrials.tasks.head import TaskHead

if TYPE_CHECKING:
    from nlptrials.distillation.teacher import Teacher
    from nlptrials.models.base import TextModel

HEAD_FILE = "head.safetensors"


class IncompleteCheckpoint(UserError):
    """It lacks something that the hyperparameter `key` can supply, though only in training."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def trained_pooling(reading: Mapping[str, Any]) -> str | None:
    """How a model that we trained pools its tokens. None if its family or a plug-in's head does."""
    return None if "head" in reading else reading.get("pooling")


class Source(abc.ABC):
    """A model's tokenizer and description. No weights are read until `build`."""

    backends: ClassVar[tuple[str, ...]] = ("eager",)
    heads: ClassVar[tuple[TaskHead, ...]] = (TaskHead(),)  # Those that `check` lets it have.

    name: str
    chosen: Mapping[str, Any] = {}  # What a new model has chosen for its family's own keys.
    model_type: str
    tokenizer: Tokenizer
    mask_token: str  # Or the token for an unknown word, if it has none.
    local_folder: Path | None = None  # Set for a model on the user's disk, not the hub's.
    device: str | None = None  # Set by an export that runs on one kind of device only.
    max_length: int | None = None  # The longest sequence that it can read.
    width: int | None = None  # Of a transformer's states.
    schema: Schema | None = None  # What its head was trained for, if it has one.
    reading: Mapping[str, Any] | None = None  # Its truncation settings, if nlptrials trained it.

    @property
    def trained_pooling(self) -> str | None:
        return trained_pooling(self.reading or {})

    @property
    def trained_comparison(self) -> str | None:
        return (self.reading or {}).get("pairs")

    @abc.abstractmethod
    def build(self, task: Task, settings: Hyperparameters) -> "TextModel":
        """The network, with an output layer of the task's size."""

    def set_prefix(self, prefix: str) -> None:
        """Have the tokenizer put this before each text. Only a pretrained model has use for one."""
        return None

    def separate_pairs(self) -> None:
        """Have the tokenizer encode each text of a pair as it does a single one."""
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
