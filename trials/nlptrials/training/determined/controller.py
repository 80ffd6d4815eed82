"""Determined's controller, with its loop replaced by ours. It trains, validates and saves."""

import contextlib
import functools
import json
import logging
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import determined
import numpy as np
import torch
from determined import pytorch
from safetensors import SafetensorError
from torch.utils._pytree import tree_map_only

from nlptrials.errors import CheckpointNotWritten, UserError, first_line

# A checkpoint holds NumPy's RNG state, and Determined reads it with a bare `torch.load`.
# NumPy 1 and 2 name one function differently, and a run may resume under either.
_RECONSTRUCT: Any = np.zeros(0).__reduce__()[0]
torch.serialization.add_safe_globals(
    [
        (_RECONSTRUCT, "numpy.core.multiarray._reconstruct"),
        (_RECONSTRUCT, "numpy._core.multiarray._reconstruct"),
        *(np.ndarray, np.dtype, type(np.dtype(np.uint32))),
    ]
)

# On each resume it warns that a local checkpoint is not downloaded in part, which reads as damage.
logging.getLogger("determined.common.storage.shared").addFilter(
    lambda record: "Ignoring partial checkpoint" not in record.getMessage()
)
# It compares `max_length` with `searcher.max_time` by unit, and we always count in steps.
logging.getLogger("determined.pytorch").addFilter(
    lambda record: "`max_length` passed into `fit()`" not in record.getMessage()
)


class IncompleteValidation(pytorch._ShouldExit):
    """A validation did not score each row once. A user's own `Trainer` saves and returns on it."""


class Controller(pytorch._PyTorchTrialController):
    """Each of its public methods must be called on every rank."""

    def __init__(self, loop: Callable[["Controller"], None], done: int, **arguments: Any) -> None:
        # Locally, Determined resumes with the data back at its start.
        super().__init__(**{**arguments, "steps_completed": done})
        self._loop = loop

    def _run(self) -> None:
        self._loop(self)

    def train_until(self, step: int) -> None:
        """Take steps, then report their metrics to the master and to the callbacks."""
        end = pytorch._TrainBoundary(pytorch._TrainBoundaryType.TRAIN, pytorch.Batch([step]))
        _, of_steps = self._train_with_boundaries(self.training_enumerator, [end])
        metrics = self.context.distributed.broadcast(self._aggregate_training_metrics(of_steps))
        for callback in self.callbacks.values():
            callback.on_training_workload_end(metrics["avg_metrics"], metrics["batch_metrics"])
        if self.is_chief:
            self._report_training_progress()

    def validate(self) -> dict[str, Any] | None:
        """Report the metrics and return them, unless the validation was incomplete."""
        try:
            return self._validate()
        except IncompleteValidation:
            return None
        except ValueError as error:  # Determined wraps a reducer's error, and prints every logit.
            if isinstance(error.__cause__, UserError):
                raise error.__cause__ from error.__cause__.__cause__
            raise

    def checkpoint(self) -> None:
        self._checkpoint(already_exiting=False)
        if self.is_chief:
            self.core_context.train.upload_tensorboard_files()

    def is_preempted(self) -> bool:
        return self.core_context.preempt.should_preempt()

    def _hiding_unused_gpus(self) -> contextlib.AbstractContextManager[object]:
        """Determined reads and sets CUDA's RNG wherever there is a GPU, even an unusable one."""
        if self.context.device.type == "cuda":
            return contextlib.nullcontext()
        return mock.patch.object(torch.cuda, "device_count", return_value=0)

    def _save(self, path: Path) -> None:
        # Locally, each checkpoint would copy the whole working directory.
        no_copy = mock.patch.object(determined.util, "write_user_code")
        with (
            explaining_write(path),
            no_copy if self.local_training else contextlib.nullcontext(),
            self._hiding_unused_gpus(),
        ):
            super()._save(path)

    def _load(self, load_path: Path) -> None:
        try:
            # Determined reads these with a bare `pickle.load`, and passes over a missing state.
            with (load_path / "trial_state.pkl").open("rb") as file:
                _PlainUnpickler(file).load()
            (load_path / "state_dict.pth").stat()
            with self._hiding_unused_gpus():
                super()._load(load_path)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            reason = first_line(error)
            raise UserError(
                f"The checkpoint {load_path} is damaged, or holds more than plain data: {reason} "
                "Restore it, or start a new run."
            ) from error


@contextlib.contextmanager
def explaining_write(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:  # torch reports no errno.
        raise CheckpointNotWritten(
            f"Could not write a checkpoint in {checkpoint.parent}: {error}. If the disk is full, "
            "free some space. The same command goes on from the last whole checkpoint."
        ) from error


def write_state(checkpoint: Path, state: dict[str, Any]) -> None:
    """Write the weights and the optimizer's state where Determined would."""
    with explaining_write(checkpoint):
        torch.save(state, checkpoint / "state_dict.pth")


def run_trainer(
    trial: pytorch.PyTorchTrial,
    context: pytorch.PyTorchTrialContext,
    loop: Callable[[Controller], None],
    steps: int,
    checkpoint: str | None,
    done: int,
) -> None:
    """Have Determined's `Trainer` load the checkpoint, of `done` steps, and then call `loop`."""
    controller = functools.partial(Controller, loop, done)
    with mock.patch.object(pytorch, "_PyTorchTrialController", controller):
        pytorch.Trainer(trial, context).fit(
            max_length=pytorch.Batch(steps),
            checkpoint_policy="none",  # Its `best` is the whole experiment's, not this trial's.
            latest_checkpoint=checkpoint,
        )


def saved_digests(checkpoint: Path) -> dict[str, str]:
    """The hashes of the inputs that a checkpoint was trained on."""
    try:
        state = torch.load(checkpoint / "state_dict.pth", "cpu", weights_only=True, mmap=True)
        return dict(state["callbacks"]["supervisor"]["digests"])
    except (OSError, EOFError, RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise UserError(
            f"The checkpoint is damaged, or nlptrials did not write it: {first_line(error)}"
        ) from error


def saved_config(checkpoint: Path) -> dict[str, Any]:
    """The `data` and `hyperparameters` that a checkpoint was trained with, defaults included."""
    try:
        config = json.loads((checkpoint / "load_data.json").read_bytes())["experiment_config"]
        return {section: dict(config[section]) for section in ("data", "hyperparameters")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"The checkpoint is damaged, or nlptrials did not write it: {first_line(error)}"
        ) from error


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}.")


class StateOnCpu(pytorch.PyTorchCallback):
    """Moves a checkpoint's tensors to the CPU, as those of the lazy device cannot be saved."""

    def on_checkpoint_save_start(self, checkpoint: dict[str, Any]) -> None:
        for key in ("models_state_dict", "optimizers_state_dict"):
            checkpoint[key] = tree_map_only(torch.Tensor, torch.Tensor.cpu, checkpoint[key])
