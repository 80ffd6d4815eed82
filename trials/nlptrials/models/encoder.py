"""The forward pass of every padding-free family, for training, prediction and exports."""

import abc
import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn

from nlptrials.models.first_token import attend_unprojected
from nlptrials.models.kernels import ACTIVATIONS, dropout, linear
from nlptrials.models.parts import EncoderParts, LayerParts

Rotation = tuple[Tensor, Tensor]  # Cosines and signed sines, each [tokens, hidden].


class Packing(abc.ABC):
    """How a batch's tokens lie in tensors, and the operations that depend on it."""

    ids: Tensor  # [tokens]
    segments: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    joins_qkv = False  # Whether one product for query, key and value is worth a copy of weights.

    @abc.abstractmethod
    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, window: int | None
    ) -> Tensor:
        """Self-attention within each sequence. All four are [tokens, hidden]."""

    @abc.abstractmethod
    def attend_first(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        """The same for first tokens alone: `query` and the result are [sequences, hidden]."""

    @abc.abstractmethod
    def firsts(self, states: Tensor) -> Tensor:
        """Each sequence's first token, [sequences, hidden]."""

    @abc.abstractmethod
    def means(self, states: Tensor) -> Tensor:
        """The mean of each sequence's tokens, [sequences, hidden]."""

    def padded_for_firsts(self, states: Tensor) -> tuple[Tensor, Tensor] | None:
        """[sequences, longest, hidden], and which tokens are real. None if it would not pay."""
        return None


@dataclasses.dataclass(frozen=True)
class Encoder:
    parts: EncoderParts
    training: bool = False
    kernel: str = "native"
    compiled_finish: Callable[["Encoder", LayerParts, Tensor, Tensor], Tensor] | None = None

    def states(self, packing: Packing) -> Tensor:
        """The last states, [tokens, hidden]."""
        return self._encode(packing, first_only=False)

    def pooled(self, packing: Packing) -> Tensor:
        """What a head of whole sequences reads, [sequences, hidden]."""
        if self.parts.pooling == "mean":
            return packing.means(self.states(packing))
        if self.parts.layers[-1].window is not None:
            return packing.firsts(self.states(packing))
        return self._encode(packing, first_only=True)

    def _encode(self, packing: Packing, first_only: bool) -> Tensor:
        parts, rate = self.parts, self._rate(self.parts.attention_dropout)
        bases = {layer.rotary_base for layer in parts.layers}
        rotations = {base: self._rotation(packing.positions, base) for base in bases if base}
        finish = self.compiled_finish or Encoder.finish
        states = self._embed(packing)
        for layer in parts.layers:
            rotation = rotations[layer.rotary_base] if layer.rotary_base else None
            if first_only and layer is parts.layers[-1]:
                states = self._first_tokens(layer, states, packing, rotation)
                break
            inputs = layer.attention_norm(states) if parts.pre_norm else states
            query, key, value = self._project(inputs, layer.qkv, packing)
            query, key = self._rotate(query, rotation), self._rotate(key, rotation)
            attended = packing.attend(query, key, value, rate, layer.window)
            states = finish(self, layer, states, attended)
        return states if parts.final_norm is None else parts.final_norm(states)

    def _first_tokens(
        self, layer: LayerParts, states: Tensor, packing: Packing, rotation: Rotation | None
    ) -> Tensor:
        """The last layer, where the other tokens are needed only for their keys and values."""
        inputs = layer.attention_norm(states) if self.parts.pre_norm else states
        rate = self._rate(self.parts.attention_dropout)
        if _can_skip_keys(layer) and (padded := packing.padded_for_firsts(inputs)):
            with torch.autocast("cpu", enabled=False):  # So few rows do not repay a weight's cast.
                firsts, heads = packing.firsts(inputs), self.parts.heads
                attended = attend_unprojected(layer.qkv, heads, firsts, *padded, rate)
                return self.finish(layer, packing.firsts(states), attended)
        if len(layer.qkv) == 1:
            query, key, value = self._project(inputs, layer.qkv, packing)
            states, query = packing.firsts(states), packing.firsts(query)
        else:
            key, value = self._project(inputs, layer.qkv[1:], packing)
            states = packing.firsts(states)
            inputs = layer.attention_norm(states) if self.parts.pre_norm else states
            query = self._linear(inputs, layer.qkv[0])
        key = self._rotate(key, rotation)  # The query is at position 0, which turns by nothing.
        return self.finish(layer, states, packing.attend_first(query, key, value, rate))

    def _embed(self, packing: Packing) -> Tensor:
        parts = self.parts
        states = parts.words(packing.ids)
        if parts.segments is not None:
            states = states + parts.segments(packing.segments)
        if parts.positions is not None:
            states = states + parts.positions(packing.positions)
        states = self.dropout(parts.norm(states), parts.embedding_dropout)
        return states if parts.widen is None else self._linear(states, parts.widen)

    def finish(self, layer: LayerParts, states: Tensor, attended: Tensor) -> Tensor:
        """All of a layer that follows its attention."""
        parts = self.parts
        update = self._linear(attended, layer.project)
        states = states + self.dropout(update, parts.projection_dropout)
        if parts.pre_norm:
            return states + self._feed_forward(layer, layer.output_norm(states))
        states = layer.attention_norm(states)
        finished: Tensor = layer.output_norm(states + self._feed_forward(layer, states))
        return finished

    def _feed_forward(self, layer: LayerParts, states: Tensor) -> Tensor:
        parts, activation = self.parts, ACTIVATIONS[self.parts.activation]
        wide = self._linear(states, layer.expand)
        if parts.gated:
            wide, gate = wide.chunk(2, -1)
            wide = activation(wide) * gate
        else:
            wide = activation(wide)
        update = self._linear(self.dropout(wide, parts.activation_dropout), layer.contract)
        return self.dropout(update, parts.hidden_dropout)

    def _rotation(self, positions: Tensor, base: float) -> Rotation:
        half = self.parts.head_width // 2
        # 0, 1, 2... A trace would fix the device of `arange`.
        counts = torch.ones_like(self.parts.norm.weight[:half]).float().cumsum(0) - 1
        # In older torch, `**` copies the base to the device, which a CUDA graph cannot capture.
        angles = positions[..., None] * (1.0 / torch.pow(base, counts / half))
        cos, sin, heads = angles.cos(), angles.sin(), self.parts.heads
        return torch.cat([cos, cos] * heads, -1), torch.cat([-sin, sin] * heads, -1)

    def _rotate(self, states: Tensor, rotation: Rotation | None) -> Tensor:
        if rotation is None:
            return states
        cos, sin = rotation
        swapped = states.reshape(-1, 2, self.parts.head_width // 2).flip(1).reshape_as(states)
        return (states * cos + swapped * sin).type_as(states)

    def _project(
        self, states: Tensor, layers: tuple[nn.Linear, ...], packing: Packing
    ) -> tuple[Tensor, ...]:
        """The outputs of several layers, or the three parts of one."""
        if len(layers) == 1:
            return self._linear(states, layers[0]).chunk(3, -1)
        if packing.joins_qkv and all(map(_is_plain, layers)):
            weight = torch.cat([layer.weight for layer in layers])
            bias = torch.cat([layer.bias for layer in layers])
            return linear(states, weight, bias, "native").chunk(len(layers), -1)
        if torch.is_autocast_enabled(states.device.type):  # Cast once, not once for each layer.
            states = states.to(torch.get_autocast_dtype(states.device.type))
        return tuple(self._linear(states, layer) for layer in layers)

    def _linear(self, states: Tensor, layer: nn.Linear) -> Tensor:
        if not _is_plain(layer):
            outputs: Tensor = layer(states)
            return outputs
        kernel = "native" if torch.is_autocast_enabled("cpu") else self.kernel
        return linear(states, layer.weight, layer.bias, kernel)

    def dropout(self, states: Tensor, rate: float) -> Tensor:
        return dropout(states, self._rate(rate))

    def _rate(self, rate: float) -> float:
        return rate if self.training else 0.0


def _can_skip_keys(layer: LayerParts) -> bool:
    if len(layer.qkv) == 1 or layer.rotary_base:
        return False
    if not all(_is_plain(each) and each.bias is not None for each in layer.qkv):
        return False
    return layer.qkv[0].weight.dtype == torch.float32  # It runs outside autocast.


def _is_plain(layer: nn.Module) -> bool:
    """Whether its weight and bias are all that it computes with. An adapter's are not."""
    return type(layer) is nn.Linear
