"""Fine-tune text models from one experiment YAML, on a laptop or a Determined cluster."""

import importlib
from typing import TYPE_CHECKING, Any

from nlptrials.errors import RunFailed, UserError
from nlptrials.version import __version__

if TYPE_CHECKING:
    from nlptrials.data.plugged import Benchmark
    from nlptrials.families.trial import TextTrial
    from nlptrials.families.trials import (
        BertTrial,
        DistilBertTrial,
        LSTMTrial,
        RobertaTrial,
        XLNetTrial,
    )
    from nlptrials.inference.predictor import load
    from nlptrials.models.plugged import Family, Head
    from nlptrials.runner.api import run
    from nlptrials.tasks.loss import Loss

# Resolved on first use: `--help` must not import torch, nor `load` Determined.
_MODULES = {
    "Benchmark": "data.plugged",
    "BertTrial": "families.trials",
    "DistilBertTrial": "families.trials",
    "Family": "models.plugged",
    "Head": "models.plugged",
    "Loss": "tasks.loss",
    "LSTMTrial": "families.trials",
    "RobertaTrial": "families.trials",
    "TextTrial": "families.trial",
    "XLNetTrial": "families.trials",
    "load": "inference.predictor",
    "run": "runner.api",
}
__all__ = [
    "Benchmark",
    "BertTrial",
    "DistilBertTrial",
    "Family",
    "Head",
    "LSTMTrial",
    "Loss",
    "RobertaTrial",
    "RunFailed",
    "TextTrial",
    "UserError",
    "XLNetTrial",
    "__version__",
    "load",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nlptrials' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nlptrials.{_MODULES[name]}"), name)
