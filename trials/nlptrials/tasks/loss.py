"""A training loss that a plug-in puts in place of the task's own."""

import abc
from types import SimpleNamespace

from torch import Tensor

from nlptrials.plugins import Plugin


class Loss(Plugin, abc.ABC):
    role = "loss"

    def __init__(self, settings: SimpleNamespace) -> None:
        self.settings = settings

    @abc.abstractmethod
    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """One loss for each row, from logits [rows, outputs] and the gold targets."""
