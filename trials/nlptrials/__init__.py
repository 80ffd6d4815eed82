"""Fine-tune text models from one experiment YAML, on a laptop or a Determined cluster."""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from nlptrials.errors import RunFailed, UserError
from nlptrials.version import __version__

if TYPE_CHECKING:
    from nlptrials.api import run
    from nlptrials.data.plugged import Benchmark
    from nlptrials.estimator import TextClassifier
    from nlptrials.loading import load
    from nlptrials.models.plugged import Family, Head
    from nlptrials.tasks.loss import Loss
    from nlptrials.training.callbacks import Callback
    from nlptrials.training.trial import TextTrial
    from nlptrials.training.trial_classes import (
        BertTrial,
        DistilBertTrial,
        LSTMTrial,
        RobertaTrial,
        XLNetTrial,
    )

# Determined pins requests 2.31, which warns on import that it does not know chardet 7.
warnings.filterwarnings("ignore", message=r"urllib3 .* or chardet", module="requests")

# Resolved on first use: `--help` must not import torch, nor `load` Determined.
_MODULES = {
    "Benchmark": "data.plugged",
    "BertTrial": "training.trial_classes",
    "Callback": "training.callbacks",
    "DistilBertTrial": "training.trial_classes",
    "Family": "models.plugged",
    "Head": "models.plugged",
    "Loss": "tasks.loss",
    "LSTMTrial": "training.trial_classes",
    "RobertaTrial": "training.trial_classes",
    "TextClassifier": "estimator",
    "TextTrial": "training.trial",
    "XLNetTrial": "training.trial_classes",
    "load": "loading",
    "run": "api",
}
__all__ = [
    "Benchmark",
    "BertTrial",
    "Callback",
    "DistilBertTrial",
    "Family",
    "Head",
    "LSTMTrial",
    "Loss",
    "RobertaTrial",
    "RunFailed",
    "TextClassifier",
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
