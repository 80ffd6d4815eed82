"""A transformer that runs through our padding-free encoder, on transformers' weights."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, offsets_of, spans
from nlptrials.models.base import Graph, TextModel
from nlptrials.models.bounded import Bounded, Shapes
from nlptrials.models.devices import to_device
from nlptrials.models.encoder import Encoder, Packing
from nlptrials.models.grouped import Grouped
from nlptrials.models.kernels import ACTIVATIONS
from nlptrials.models.padded import PaddedModel
from nlptrials.models.parts import EncoderParts
from nlptrials.models.spec import family_of
from nlptrials.models.traceable import Traceable
from nlptrials.tasks.head import TaskHead

NARROWEST_FOR_ONEDNN = 256

Encode = Callable[[Tensor], Tensor]  # From a packed batch to the encoder's outputs.


def unsupported_setting(config: Any) -> str | None:
    """The setting, if there is one, that keeps a checkpoint from the padding-free encoder."""
    supported: dict[str, Container[object]] = {
        "position_embedding_type": ["absolute", "sans_pos"],
        "is_decoder": [False],
        "add_cross_attention": [False],
        "is_causal": [False],
        "hidden_act": ACTIVATIONS,
        "hidden_activation": ACTIVATIONS,
        "activation": ACTIVATIONS,
    }
    for name, values in supported.items():
        value = getattr(config, name, None)
        if value is not None and value not in values:
            return f"{name}: {value}"
    for rotary in (getattr(config, "rope_parameters", None) or {}).values():
        if isinstance(rotary, dict) and rotary.get("rope_type", "default") != "default":
            return f"rope_type: {rotary['rope_type']}"
    return None


class PackedModel(PaddedModel):
    """Our own forward pass over the weights of transformers' model, so both save one format."""

    def __init__(self, network: Any, tokenizer: Any, head: TaskHead) -> None:
        super().__init__(network, tokenizer, head)
        self.parts = self.find_parts()
        self.compiled_finish: Callable[..., Tensor] | None = None
        self.shapes: Shapes | None = None  # If set, training fills each batch up to one of them.
        self.replay: Callable[[Encode, Ints], Tensor] | None = None  # Stands in for an `Encode`.

    def find_parts(self) -> EncoderParts:
        """Whatever replaces a layer of the network must set `parts` again."""
        find = family_of(self.network.config.model_type).parts
        assert find
        return find(self.network)

    @property
    def has_kernel_choice(self) -> bool:
        return self.parts.layers[0].project.in_features >= NARROWEST_FOR_ONEDNN

    def use_compiler(self) -> None:
        # Attention's groups differ in every batch. The rest has one free dimension: tokens.
        self.compiled_finish = torch.compile(Encoder.finish, dynamic=True)

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.parts, self.training, self.kernel, self.compiled_finish)

    def sequence_logits(self, batch: Batch) -> Tensor:
        if self.task_head.token_layer:
            return self._token_head(self.token_states(batch))
        if (pooled := self._in_few_shapes(self.encoder.pooled, batch)) is not None:
            return self.parts.head(pooled[: len(batch.lengths)])
        packing = Grouped(self._tokens(batch), batch.lengths, self.parts.heads, self.device)
        logits = self.parts.head(self.encoder.pooled(packing))
        return logits.index_select(0, to_device(packing.starts.argsort().argsort(), self.device))

    def token_states(self, batch: Batch) -> Tensor:
        if (states := self._in_few_shapes(self.encoder.states, batch)) is not None:
            return self._padded(states, batch.offsets[:-1], batch)
        packing = Grouped(self._tokens(batch), batch.lengths, self.parts.heads, self.device)
        return self._padded(self.encoder.states(packing), packing.starts, batch)

    def pack(self, batch: Batch) -> Ints | None:
        """The batch, filled up to one of the few shapes. None if none holds it."""
        return self.shapes.pack(self._tokens(batch), batch.lengths) if self.shapes else None

    def _in_few_shapes(self, run: Callable[[Packing], Tensor], batch: Batch) -> Tensor | None:
        """The outputs, with the filler's at their end, or None if few shapes do not apply."""
        shapes = self.shapes
        packed = self.pack(batch) if self.training else None
        if shapes is None or packed is None:
            return None

        def encode(packed: Tensor) -> Tensor:
            return run(Bounded(packed, shapes, self.parts.heads))

        return (
            self.replay(encode, packed) if self.replay else encode(to_device(packed, self.device))
        )

    def _tokens(self, batch: Batch) -> Ints:
        """[3, tokens]: ids, segments and positions."""
        positions = _positions(batch.ids, batch.lengths, self.parts.position_padding)
        return np.stack([batch.ids, batch.segments * self.reads_segments, positions])

    def _padded(self, values: Tensor, starts: Ints, batch: Batch) -> Tensor:
        """From [tokens, width] to [sequences, longest, width]."""
        places = batch.padded(spans(starts, batch.lengths))
        chosen = values.index_select(0, to_device(places.ravel(), self.device))
        return chosen.view(*places.shape, -1)

    def _token_head(self, states: Tensor) -> Tensor:
        if self.parts.token_head:
            return self.parts.token_head(states)
        if hasattr(self.network, "dropout"):
            states = self.encoder.dropout(states, self.network.dropout.p)
        logits: Tensor = getattr(self.network, str(self.task_head.token_layer))(states)
        return logits

    def graph(self, remove_padding: bool) -> Graph:
        def logits(*inputs: Tensor) -> Tensor:
            if self.task_head.token_layer:
                return self._token_head(self.states_graph(remove_padding)(*inputs))
            packing = Traceable(self.parts, remove_padding, *inputs)
            return self.parts.head(Encoder(self.parts).pooled(packing))

        return logits

    def states_graph(self, remove_padding: bool) -> Graph:
        def states(*inputs: Tensor) -> Tensor:
            packing = Traceable(self.parts, remove_padding, *inputs)
            return packing.padded(Encoder(self.parts).states(packing))

        return states

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        return None


def packed_body(model: TextModel) -> PackedModel | None:
    """The model itself, or the transformer under its head."""
    return next((each for each in model.modules() if isinstance(each, PackedModel)), None)


def _positions(ids: Ints, lengths: Ints, padding: int | None) -> Ints:
    if padding is None:
        return spans(np.zeros_like(lengths), lengths)
    # RoBERTa counts from its padding id, and passes over a `<pad>` that is written in the text.
    counted = offsets_of((ids != padding).astype(np.int64))
    before = np.repeat(counted[offsets_of(lengths)[:-1]], lengths)
    return np.where(ids == padding, 0, counted[1:] - before) + padding
