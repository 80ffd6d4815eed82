"""Scores the baselines in another process, on the CPU that a GPU's training leaves idle."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from nlptrials.analysis.baselines import score_baselines
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus
from nlptrials.engines.child import Child
from nlptrials.recipe.plan import Plan
from nlptrials.tasks import TASKS, Task

LEAST_BYTES = 500_000  # Less text takes less time to fit than a process takes to start.


def pays(plan: Plan, device: torch.device) -> bool:
    """A plug-in's task is left out, as a new process has not loaded it."""
    size = plan.corpus.train.text_bytes
    return device.type == "cuda" and size >= LEAST_BYTES and type(plan.task) in TASKS.values()


@contextlib.contextmanager
def scoring_baselines(plan: Plan) -> Iterator[Callable[[], dict[str, Any] | None]]:
    """Yield a function that waits for the scores. It gives None if the process failed.

    A thread would not do: counting words holds the GIL, and each step would wait for it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "baselines.json")
        work = functools.partial(_score, plan.corpus, plan.task, plan.settings, file)
        child = Child(work, torch.get_num_threads(), {"CUDA_VISIBLE_DEVICES": ""})
        with contextlib.closing(child):
            yield lambda: json.loads(file.read_text()) if child.process.wait() == 0 else None


def _score(corpus: Corpus, task: Task, settings: Hyperparameters, file: Path) -> None:
    file.write_text(json.dumps(score_baselines(corpus, task, settings)))
