"""The encoder's operations. The linear layer and dropout have faster forms on a CPU."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nlptrials.io.cache import Cache
from nlptrials.models.devices import cpu_features

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}
# oneDNN prepares a kernel for each shape, so it has to win clearly in a timing of one shape.
ONEDNN_MARGIN = 0.93


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            _onednn(grad, weight.T) if for_inputs else None,
            grad.T @ inputs if for_weight else None,  # BLAS needs no transposed copy.
            grad.sum(0) if for_bias else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, kernel: str) -> Tensor:
    if kernel == "onednn":
        outputs: Tensor = _OneDnnLinear.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]
        return outputs
    return functional.linear(inputs, weight, bias)


def dropout(inputs: Tensor, rate: float) -> Tensor:
    """On a CPU, drawing the mask is most of the cost, so each draw serves four elements."""
    if not rate:
        return inputs
    if inputs.device.type != "cpu" or torch.compiler.is_compiling():
        return functional.dropout(inputs, rate)
    draws = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    noise = draws.view(torch.int16)[: inputs.numel()].view(inputs.shape).float()
    return inputs * noise.ge_(round(rate * 2**16) - 2**15).mul_(1 / (1 - rate))


def within_window(real: Tensor, window: int | None) -> Tensor:
    """From the real keys, [sequences, 1, 1, length], those that each query attends to."""
    if window is None:
        return real
    columns = torch.arange(real.shape[-1], device=real.device)
    near = (columns[:, None] - columns).abs() <= window
    return real & (near | ~real.mT)  # A padding query with no key at all would give NaN.


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available())


def fastest_kernel(cache: Cache) -> str:
    """The quicker fp32 kernel on this CPU. It is timed once and cached, so that runs repeat."""
    if not has_onednn():
        return "native"

    def build(folder: Path) -> None:
        rounds = [(_seconds("native"), _seconds("onednn")) for _ in range(7)]
        native, onednn = map(min, zip(*rounds, strict=True))
        (folder / "kernel").write_text("onednn" if onednn < ONEDNN_MARGIN * native else "native")

    machine = repr((sorted(cpu_features().items()), torch.__version__, torch.get_num_threads()))
    return (cache.entry("kernels", machine, build) / "kernel").read_text()


def _seconds(kernel: str) -> float:
    """One of BERT base's layers, forward and backward."""
    with torch.inference_mode(False), torch.enable_grad():
        shapes = ((512, 768), (3072, 768), (3072,))
        inputs, weight, bias = (torch.ones(shape, requires_grad=True) for shape in shapes)
        grad = torch.ones(512, 3072)
        start = time.perf_counter()
        linear(inputs, weight, bias, kernel).backward(grad)
        return time.perf_counter() - start
