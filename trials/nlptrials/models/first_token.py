"""The attention of first tokens alone, with no key or value computed for any token.

A query times the key's weights is a direction among the states themselves, and the value's weights
can be applied after the states are mixed. So a head costs as much as one output of a linear layer.
"""

import torch
from torch import Tensor, nn

from nlptrials.models.kernels import dropout


def attend_unprojected(
    qkv: tuple[nn.Linear, ...],
    heads: int,
    firsts: Tensor,
    padded: Tensor,
    real: Tensor,
    rate: float,
) -> Tensor:
    """`firsts` and the result are [sequences, hidden]. `real` is [sequences, longest]."""
    query, key, value = qkv
    width = key.out_features // heads
    queries = query(firsts) * width**-0.5
    queries = queries.view(-1, heads, width).transpose(0, 1)  # [heads, sequences, width]
    directions = queries.bmm(key.weight.view(heads, width, -1)).transpose(0, 1)
    # It changes no share. It is there so that every weight gets a gradient, as DDP needs.
    offsets = queries.bmm(key.bias.view(heads, width, 1)).transpose(0, 1)
    bias = offsets + torch.where(real[:, None], 0.0, -torch.inf)
    shares = dropout(torch.baddbmm(bias, directions, padded.mT).softmax(-1), rate)
    mixed = shares.bmm(padded).transpose(0, 1)  # [heads, sequences, hidden]
    attended = mixed.bmm(value.weight.view(heads, width, -1).mT).transpose(0, 1)
    return (attended + shares.sum(-1, keepdim=True) * value.bias.view(heads, width)).flatten(1)
