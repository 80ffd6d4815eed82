"""Prediction in half precision."""

import torch
from torch import Tensor, nn

from nlptrials import console
from nlptrials.models.base import TextModel
from nlptrials.models.devices import HALF_TYPES, fastest_precision


def choose_precision(name: str, device: torch.device) -> str:
    fastest = fastest_precision(device)
    if name in HALF_TYPES and fastest == "fp32":
        console.warn(
            f"This {device.type} device may have to emulate {name}, which is slower than fp32. "
            "--precision auto takes half precision only where it is quicker."
        )
    return fastest if name == "auto" else name


class _ExactLinear(nn.Linear):
    """Stays in fp32 under autocast. In bf16, the years near 2000 would go in eights."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())


def narrow(model: TextModel, precision: str) -> None:
    """Cast the linear layers once, as autocast would in each call. It must then run in autocast."""
    model.output_layer.__class__ = _ExactLinear  # In place, as a family's parts hold the layer.
    for module in model.modules():
        if type(module) is nn.Linear:
            module.to(HALF_TYPES[precision])
