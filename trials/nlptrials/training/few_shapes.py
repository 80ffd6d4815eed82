"""Sets up the step of few shapes and its graphs, and gives each up, saying so, if it fails."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nlptrials import console
from nlptrials.data.tokens import Batch
from nlptrials.errors import first_line
from nlptrials.models import cuda
from nlptrials.models.bounded import Attention, Bounds, Shapes, plain
from nlptrials.models.devices import HALF_TYPES, autocast
from nlptrials.models.packed import PackedModel
from nlptrials.models.parts import EncoderParts
from nlptrials.training.graphs import GraphedEncoder, GraphedUpdate, require_close


class FewShapes:
    """Each way of taking a step falls back on the next: graphs, few shapes, then `Grouped`."""

    def __init__(self, body: PackedModel, shapes: Shapes, precision: str, one_row: Batch) -> None:
        self.body, self.precision = body, precision
        self.encoder: GraphedEncoder | None = None
        self.update: GraphedUpdate | None = None
        self.fallbacks: list[str] = []  # What has failed.
        parts, body.shapes, body.replay = body.parts, None, None
        windows = any(each.window and each.window < shapes.longest - 1 for each in parts.layers)
        dropout = parts.attention_dropout > 0
        for attention in cuda.attentions(body.device, precision, shapes, windows, dropout):
            try:
                check_attention(attention, parts, body.device, precision, windows)
                body.shapes = dataclasses.replace(shapes, attention=attention)
                self._try_out(one_row)
                return
            except Exception as error:  # A private operation may be missing, or have changed.
                body.shapes = None
                self._say(f"The {attention.__name__} attention", error, "uses a slower one")

    def _try_out(self, one_row: Batch) -> None:
        """Now, as several ranks cannot take a step again. It leaves no gradient behind."""
        with autocast(self.body.device, self.precision):
            states = self.body.token_states(one_row)
        if states.requires_grad:
            weights = [weight for weight in self.body.parameters() if weight.requires_grad]
            torch.autograd.grad(states.sum(), weights, allow_unused=True)

    @property
    def is_on(self) -> bool:
        return self.body.shapes is not None

    def use_graphs(
        self,
        optimizer: torch.optim.Optimizer,
        update: Callable[[], None],
        reseed: Callable[[], None],
        largest: Sequence[Batch],
    ) -> None:
        """`largest` is the run's largest batch, with its rows in two orders."""
        packed = [each for each in map(self.body.pack, largest) if each is not None]
        groups = optimizer.param_groups
        weights = [weight for group in groups for weight in group["params"] if weight.requires_grad]
        try:
            self.encoder = GraphedEncoder(weights, self.precision, reseed, packed)
            self.update = GraphedUpdate(self.encoder, optimizer, update)
            self.body.replay = self.encoder.forward
        except Exception as error:
            self._drop_graphs(error)

    def finish_backward(self) -> None:
        if self.encoder:
            self.encoder.backward()

    def replayed_update(self) -> Callable[[], None] | None:
        """The graph that clips these gradients and applies them, if there is one yet."""
        try:
            return self.update.replay if self.update and self.update.is_ready() else None
        except Exception as error:
            self._drop_graphs(error)
            return None

    def fall_back(self, error: Exception) -> None:
        if self.encoder:
            self._drop_graphs(error)
        else:
            self.body.shapes = None
            self._say("The step of few shapes", error, "takes the ordinary step")

    def release(self) -> None:
        if self.encoder:
            self.encoder.release()
        self.encoder = self.update = self.body.replay = None

    def record(self) -> dict[str, Any]:
        """For `compute` in result.json. It is empty where there was nothing to try, as on a CPU."""
        if not (self.is_on or self.fallbacks):
            return {}
        shapes = len(self.encoder.passes) if self.encoder else 0
        return {"graphed_shapes": shapes, "fallbacks": list(self.fallbacks)}

    def _drop_graphs(self, error: Exception) -> None:
        self.release()
        self._say("A CUDA graph", error, "goes on without graphs")

    def _say(self, what: str, error: Exception, instead: str) -> None:
        self.fallbacks.append(what)
        console.warn(f"{what} failed, so training {instead}: {first_line(error)}")


def check_attention(
    attention: Attention, parts: EncoderParts, device: torch.device, precision: str, windows: bool
) -> None:
    """Raise unless a kernel gives the plain attention's outputs and gradients."""
    keys = Bounds(torch.tensor([0, 150, 151, 190], dtype=torch.int32, device=device), 160)
    singles = Bounds(torch.arange(4, dtype=torch.int32, device=device), 1)
    kind = HALF_TYPES.get(precision, torch.float32)

    def results(
        attend: Attention, inputs: list[Tensor], queries: Bounds, rate: float, window: int | None
    ) -> list[Tensor]:
        q, k, v = (each.detach().requires_grad_() for each in inputs)
        attended = attend(q, k, v, queries, keys, rate, window)
        return [attended.detach(), *torch.autograd.grad(attended, (q, k, v), attended.detach())]

    for queries, count, window in ((keys, 190, 8 if windows else None), (singles, 3, None)):
        shapes = [(tokens, parts.heads, parts.head_width) for tokens in (count, 190, 190)]
        inputs = [torch.randn(shape, dtype=kind, device=device) for shape in shapes]
        expected = results(plain, [each.float() for each in inputs], queries, 0.0, window)
        require_close("its results", results(attention, inputs, queries, 0.0, window), expected)
        if parts.attention_dropout:
            # Attention is linear in the values, so these agree if both passes drop the same keys.
            attended, *_, of_values = results(attention, inputs, queries, 0.5, window)
            products = (of_values.float() * inputs[2], attended.float().square())
            require_close("its gradients with dropout", [products[0].sum()], [products[1].sum()])
