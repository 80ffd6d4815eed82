"""What PyTorch's Lazy Tensor backend needs: few shapes, and no constants that change."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._lazy
import torch._lazy.metrics
import torch._lazy.ts_backend
from numpy.typing import NDArray
from torch import Tensor

from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.devices import to_device
from nlptrials.models.padded import PaddedModel
from nlptrials.models.spec import family_of
from nlptrials.tasks.head import TaskHead

SHORTEST_BUCKET = 16


@functools.cache
def lazy_device() -> torch.device:
    torch._lazy.ts_backend.init()  # It can be registered only once in a process.
    return torch.device("lazy")


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


class LazyModel(PaddedModel):
    """Pads both dimensions to powers of two, as each new shape is a new graph to compile."""

    def __init__(self, network: Any, tokenizer: Any, head: TaskHead, max_length: int) -> None:
        super().__init__(network, tokenizer, head)
        self.max_length = max_length
        find_parts = family_of(network.config.model_type).parts
        # A full mask would take the place of a layer's window.
        self.takes_full_mask = find_parts and not any(
            layer.window for layer in find_parts(network).layers
        )
        if self.takes_full_mask:
            network.set_attn_implementation("eager")  # Parts of SDPA would run outside the graph.

    def attention_mask(self, real: NDArray[np.bool_]) -> Tensor:
        if not self.takes_full_mask:
            return super().attention_mask(real)
        # transformers would read a plain mask's values to expand it, which cuts the graph in two.
        bias = np.where(real[:, None, None], 0, np.finfo(np.float32).min)
        return to_device(bias.astype(np.float32), self.device)

    def sequence_logits(self, batch: Batch) -> Tensor:
        sequences, longest = len(batch.lengths), int(batch.lengths.max())
        length = min(max(_power_of_two(longest), SHORTEST_BUCKET), self.max_length)
        try:
            logits = self.padded_logits(batch, _power_of_two(sequences), length)
        except RuntimeError as error:
            if "not a lazy tensor" not in str(error):  # As the parts from `unbind` or `chunk` are.
                raise
            raise UserError(
                f"backend: lazy cannot run {self.network.config.model_type}, which uses an "
                "operation that PyTorch's lazy tensors lack. Remove hyperparameters.backend."
            ) from error
        return logits[:sequences, :longest] if self.task_head.token_layer else logits[:sequences]


def clip_gradients(weights: Iterable[Tensor], limit: float) -> None:
    """As `clip_grad_norm_`, whose norms would each run outside the graph."""
    grads = [weight.grad for weight in weights if weight.grad is not None]
    norm = torch.stack([(grad * grad).sum() for grad in grads]).sum().sqrt()
    factor = (limit / (norm + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(factor)


class LazyAdamW(torch.optim.Optimizer):
    """AdamW whose step sizes are inputs of the graph. torch's own bakes them in, each step."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, eps: float) -> None:
        super().__init__(groups, {"lr": lr, "eps": eps, "steps": 0})
        self.graph = ""  # The first step's, from the inputs to the new weights.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        updated = []
        for group in self.param_groups:
            group["steps"] += 1
            lr, steps = group["lr"], group["steps"]
            changing = (1 - lr * group["weight_decay"], lr / (1 - 0.9**steps), 1 - 0.999**steps)
            decay, size, correction = (torch.tensor([x]).to(lazy_device()) for x in changing)
            for weight in (w for w in group["params"] if w.grad is not None):
                state, grad = self.state[weight], weight.grad
                if not state:
                    zeros = torch.zeros(weight.shape)
                    state.update(mean=zeros.to(weight.device), square=zeros.to(weight.device))
                state["mean"] = state["mean"] * 0.9 + grad * 0.1
                state["square"] = state["square"] * 0.999 + grad * grad * 0.001
                spread = (state["square"] / correction).sqrt() + group["eps"]
                weight.mul_(decay).sub_(size * state["mean"] / spread)
                updated.append(weight)
        self.graph = self.graph or torch._C._lazy._get_tensors_text(updated)
        self.zero_grad()  # Or the gradients, too, would be outputs of the graph.
        torch._lazy.mark_step()

    def write_reports(self, folder: Path) -> None:
        (folder / "lazy_metrics.txt").write_text(torch._lazy.metrics.metrics_report())
        if self.graph:
            (folder / "lazy_graph.txt").write_text(self.graph)
