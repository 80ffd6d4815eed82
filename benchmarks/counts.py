"""Counts the GPU's step for BERT base over an MRPC run, on a CPU: its shapes and its operations.

python benchmarks/counts.py [--model google-bert/bert-base-uncased]

Operations are counted on fake tensors, with the flash kernel, in one forward and backward pass in
bf16 with dropout. Views are left out, as they launch nothing. The gaps from transformers are on the
pretrained weights, in fp32, with the plain attention.
"""

import argparse
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from cases import BERT
from nlptrials.config.experiment import load_experiment
from nlptrials.data.batching import StepOrder
from nlptrials.data.tokens import Batch, cached_tokens
from nlptrials.models import cuda
from nlptrials.models.bounded import Shapes
from nlptrials.models.packed import PackedModel
from nlptrials.recipe.plan import prepare


class Counter(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += op.namespace == "aten" and not op.is_view
        return op(*args, **(kwargs or {}))


def fused_dropout(inputs: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
    """One operation, as on a GPU."""
    return torch.native_dropout(inputs, p, True)[0] if training and p else inputs


def fused_attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    """The kernel that SDPA picks on a GPU, for a padding mask."""
    bias = options["attn_mask"].to(q.dtype).expand(*q.shape[:3], -1)
    attend = torch.ops.aten._scaled_dot_product_efficient_attention
    attended: Tensor = attend(q, k, v, bias, True, options["dropout_p"])[0]
    return attended


def operations(model: PackedModel, logits: Callable[[], Tensor]) -> int:
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch.object(functional, "dropout", fused_dropout),
        mock.patch("nlptrials.models.encoder.dropout", fused_dropout),
        mock.patch.object(functional, "scaled_dot_product_attention", fused_attention),
        Counter() as counter,  # type: ignore[no-untyped-call]
    ):
        with torch.autocast("cpu", torch.bfloat16):
            total = logits().sum()
        torch.autograd.grad(total, list(model.parameters()))
    return int(counter.operations)


def gaps(model: PackedModel, batch: Batch) -> tuple[float, float]:
    """The largest in the logits, and in the gradients."""
    found = []
    for logits in (model(batch), model.network(*model.padded_inputs(batch)).logits):
        loss = functional.cross_entropy(logits, torch.arange(len(logits)) % 2)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        found.append((logits.detach(), torch.cat([each.ravel() for each in gradients])))
    of_logits, of_gradients = (float((a - b).abs().max()) for a, b in zip(*found, strict=True))
    return of_logits, of_gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=BERT)
    settings = {"model_name_or_path": parser.parse_args().model}
    plan = prepare(load_experiment({"data": {"task": "mrpc"}, "hyperparameters": settings}))
    tokens = cached_tokens(plan.training, plan.encoder, plan.cache)
    order, shapes = StepOrder(tokens.sizes, 32, 0, False), Shapes.of(tokens.sizes, 32, 128, False)
    steps = [tokens.sizes[order.rows(step)] for step in range(plan.schedule.steps)]
    packed: Any = [shapes.pack(np.zeros((3, each.sum()), np.int64), each) for each in steps]
    filled = [shapes.tokens_in(each) for each in packed]
    print(f"{len(steps)} steps have {len(set(filled))} shapes: {sorted(set(filled))}")
    print(f"Filler is {1 - sum(map(sum, steps)) / sum(filled):.1%} of the tokens")

    model: Any = plan.source.build(plan.task, plan.settings).train()
    batch = tokens.batch(order.rows(0))
    inputs = model.padded_inputs(batch)
    model.shapes = Shapes(shapes.rows, shapes.longest, shapes.multiple, cuda.flash)
    ours = operations(model, lambda: model(batch))
    theirs = operations(model, lambda: model.network(*inputs).logits)
    print(f"Operations in a step: {ours}, and transformers' {theirs}")

    model = plan.source.build(plan.task, plan.settings.model_copy(update={"dropout": 0.0})).train()
    model.shapes = shapes
    of_logits, of_gradients = gaps(model, tokens.batch(order.rows(0)[:8]))
    print(
        f"Largest gap from transformers: {of_logits:.1e} in logits, {of_gradients:.1e} in gradients"
    )


if __name__ == "__main__":
    main()
