"""What shared code asks of a family. Each file of families/ fills in one spec."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlptrials import plugins

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from nlptrials.models.parts import EncoderParts
    from nlptrials.models.source import NewModel, Source


@dataclasses.dataclass(frozen=True)
class FamilySpec:
    name: str  # Its `model_type`, as a checkpoint's config.json spells it.
    default_model: str | None = None
    other_types: tuple[str, ...] = ()  # Model types with the same layers.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Hyperparameters.
    least_epochs: int = 3  # By default. A small file gets more.

    # For a family of transformers checkpoints. Without `parts`, transformers' own model runs.
    parts: Callable[[Any], EncoderParts] | None = None
    adapt: Callable[[Any], None] = lambda network: None  # Changes a network once it is loaded.
    tanh_head: tuple[str, str] | None = None  # Its classifier's two layers, if tanh joins them.
    positions_after_padding: bool = False  # Counted from the padding id: 514 hold 512 tokens.
    pretrained_with_segments: bool = False  # Set it if transformers' tokenizer leaves them out.

    # For a family that trains from random weights. `open` takes a name, a tokenizer and a folder.
    new: Callable[[NewModel], Source] | None = None
    open: Callable[[str, Tokenizer, Path], Source] | None = None
    own_keys: tuple[str, ...] = ()  # Hyperparameters that only `new` reads.
    title: str = "model"  # What a message about those keys calls it.

    def length_limit(self, positions: int, padding_id: int) -> int | None:
        """The most tokens that a model with so many positions reads, if it has a limit."""
        if self.positions_after_padding:
            positions -= padding_id + 1
        return positions if positions > 0 else None


def families() -> Iterator[FamilySpec]:
    for entry in plugins.entries("family"):
        yield entry if isinstance(entry, FamilySpec) else entry.family_spec()


def family_of(model_type: str) -> FamilySpec:
    """Any other model type gets a plain spec, and runs through transformers' own model."""
    known = (spec for spec in families() if model_type in (spec.name, *spec.other_types))
    return next(known, FamilySpec(model_type))


def default_family() -> FamilySpec:
    return family_of("distilbert")
