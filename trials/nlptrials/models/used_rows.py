"""An embedding table that trains only the rows that the training data uses.

A row that no text holds has no gradient and no moments, so all that AdamW does to it is weight
decay. That is put off until something reads the whole table.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nlptrials.data.examples import Ints
from nlptrials.models.packed import PackedModel

LARGEST_SHARE = 0.75  # Of the rows. Beyond it, the second copy costs more memory than it saves.
CPU_BLOCK = 2**17  # Numbers that stay in a core's cache through many steps' decay.
ROWS_KEY = "embedding_rows"  # In an optimizer's state: the rows that its moments are for.


class UsedRows(nn.Module):
    """`weight` is the used rows. The state dict holds the whole table, as `nn.Embedding`'s does."""

    def __init__(self, words: nn.Embedding, ids: Ints) -> None:
        super().__init__()
        ids = np.union1d(ids, [0, words.padding_idx or 0])  # Filler has the id 0.
        places = np.full(len(words.weight), len(ids))  # Any other id is out of range.
        places[ids] = np.arange(len(ids))
        self.table = words.weight.detach()  # Not a buffer, which DDP would send in every step.
        self.ids = torch.from_numpy(ids).to(self.table.device)
        self.places = torch.from_numpy(places).to(self.table.device)
        self.weight = nn.Parameter(self.table[self.ids])
        self.padding_idx = None if words.padding_idx is None else int(places[words.padding_idx])
        self._decays: list[tuple[float, Tensor]] = []  # Each step's, and whether it was taken.

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        self.table, self.ids, self.places = map(fn, (self.table, self.ids, self.places))
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def forward(self, ids: Tensor) -> Tensor:
        """With gradients it knows the training data's ids alone."""
        if not torch.is_grad_enabled():
            return functional.embedding(ids, self.whole())
        return functional.embedding(self.places[ids], self.weight, self.padding_idx)

    @contextlib.contextmanager
    def decaying(self, optimizer: torch.optim.Optimizer) -> Iterator[None]:
        """Notes what the step within owes. AdamW's count tells, later, if fp16 skipped it."""
        group, state = optimizer.param_groups[0], optimizer.state[self.weight]  # Those that decay.
        before = state["step"].clone() if state else 0
        yield
        self._decays.append((group["lr"] * group["weight_decay"], state["step"] - before))

    @torch.no_grad()
    def whole(self) -> Tensor:
        # Step by step, so that it rounds as AdamW does, whenever it is asked for.
        factors = [1 - decay for decay, taken in self._decays if decay and taken]
        self._decays.clear()
        numbers = self.table.view(-1)
        if factors:
            size = len(numbers) if numbers.is_cuda else CPU_BLOCK * torch.get_num_threads()
            for block in numbers.split(size):
                for factor in factors:
                    block.mul_(factor)
        return self.table.index_copy_(0, self.ids, self.weight)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.whole()

    @torch.no_grad()
    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if (name := f"{prefix}weight") in state_dict:
            self._decays.clear()
            state_dict[name] = self.table.copy_(state_dict[name])[self.ids]
        super()._load_from_state_dict(state_dict, prefix, *rest)


def use_rows(body: PackedModel, ids: Ints) -> UsedRows | None:
    """Replace the model's table, unless it is frozen or mostly used."""
    words = body.parts.words
    if not words.weight.requires_grad or len(ids) > LARGEST_SHARE * len(words.weight):
        return None
    used = UsedRows(words, ids)
    body.network.set_input_embeddings(used)
    body.parts = body.find_parts()
    return used


def keep_moments_by_row(optimizer: torch.optim.Optimizer, words: nn.Module) -> None:
    """Let an optimizer load the moments of other rows than its own: all, as in older runs."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    index = next(number for number, weight in enumerate(weights) if weight is words.weight)
    own = words.ids.cpu() if isinstance(words, UsedRows) else None
    size, width = (words.table if isinstance(words, UsedRows) else weights[index]).shape

    def saving(_: Any, state: dict[str, Any]) -> dict[str, Any]:
        return state if own is None else state | {ROWS_KEY: own}

    def loading(_: Any, state: dict[str, Any]) -> dict[str, Any]:
        saved = state.get(ROWS_KEY)

        def fitted(moment: Tensor) -> Tensor:
            if saved is not None:
                whole = moment.new_zeros(size, width)
                moment = whole.index_copy_(0, saved.to(moment.device), moment)
            return moment if own is None else moment[own]

        if index not in state["state"]:
            return state
        moments = {k: fitted(v) if v.ndim == 2 else v for k, v in state["state"][index].items()}
        return state | {"state": state["state"] | {index: moments}}

    optimizer.register_state_dict_post_hook(saving)
    optimizer.register_load_state_dict_pre_hook(loading)
