"""Every workaround for Determined 0.38, and every use of its private names."""

import contextlib
import functools
import logging
import pickle
from collections.abc import Container
from pathlib import Path
from typing import Any, NoReturn, Protocol
from unittest import mock

import determined
import numpy as np
import torch
import torch.distributed as dist
from determined import core, pytorch
from determined.common import storage
from safetensors import SafetensorError
from torch.utils._pytree import tree_map_only

from nlptrials.config.experiment import Experiment, parse_experiment
from nlptrials.errors import RunFailed, UserError, first_line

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


def experiment_of(context: pytorch.PyTorchTrialContext) -> Experiment:
    """The context's config, with the values drawn for this trial in place of any ranges."""
    document = context._exp_conf or {}
    drawn = context._hparams or {}
    settings = {**(document.get("hyperparameters") or {}), **drawn}
    return parse_experiment({**document, "hyperparameters": settings}, one_trial=True)


def assignment(info: determined.ClusterInfo) -> tuple[Experiment, int]:
    """What the master asks this trial to train, and the steps that it has done."""
    document = {**info.trial._config, "hyperparameters": info.trial.hparams}
    done = info.trial._steps_completed if info.latest_checkpoint else 0
    return parse_experiment(document, one_trial=True), done


def exit_with_checkpoint() -> NoReturn:
    raise pytorch._ShouldExit


class Ranks(core.DistributedContext):
    """Talks over a gloo group. Determined's own listens on two fixed ports of every interface."""

    def __init__(self, local_rank: int, local_size: int, node: int, group: Any) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.local_rank, self.local_size, self.cross_rank = local_rank, local_size, node
        self._group = group
        self.cross_size = len(set(self.allgather(node)))

    def allgather(self, stuff: Any) -> list[Any]:
        gathered = [None] * self.size
        dist.all_gather_object(gathered, stuff, self._group)
        return gathered

    def allgather_local(self, stuff: Any) -> list[Any]:
        gathered = self.allgather((self.cross_rank, stuff))
        return [item for node, item in gathered if node == self.cross_rank]

    def gather(self, stuff: Any) -> list[Any] | None:
        gathered = self.allgather(stuff)
        return gathered if self.rank == 0 else None

    def gather_local(self, stuff: Any) -> list[Any] | None:
        gathered = self.allgather_local(stuff)
        return gathered if self.local_rank == 0 else None

    def broadcast(self, stuff: Any) -> Any:
        return self.allgather(stuff if self.rank == 0 else None)[0]

    def broadcast_local(self, stuff: Any = None) -> Any:
        return self.allgather_local(stuff if self.local_rank == 0 else None)[0]

    def close(self) -> None:
        """Whoever made the process group ends it."""


def local_core(
    checkpoints: Path, tensorboard: Path, ranks: core.DistributedContext
) -> core.Context:
    """`core.init` would take no TensorBoard folder, and would install a signal handler for good."""
    manager = storage.SharedFSStorageManager(str(checkpoints))
    return core.Context(
        checkpoint=core.DummyCheckpointContext(ranks, manager),
        distributed=ranks,
        train=core.DummyTrainContext(tensorboard),
    )


def trial_context(
    session: core.Context, experiment: Experiment, device: torch.device
) -> pytorch.PyTorchTrialContext:
    """`pytorch.init` sets no seed locally, and counts GPUs that torch may be unable to use."""
    context = pytorch.PyTorchTrialContext(
        core_context=session,
        trial_seed=experiment.hyperparameters.seed,
        hparams=experiment.hyperparameters.model_dump(exclude_none=True),
        slots_per_trial=1,  # Read only to round the batch size down to a multiple of it.
        num_gpus=0,
        exp_conf=experiment.filled(),
        aggregation_frequency=1,
        steps_completed=0,
        managed_training=True,
        debug_enabled=False,
        enable_tensorboard_logging=False,
    )
    context.device = device
    return context


class Pace(Protocol):
    """What the loop asks of its caller, beyond the periods that `Trainer.fit` takes."""

    validations: Container[int]
    reports: Container[int]

    def has_ended(self) -> bool: ...
    def validation_is_due(self) -> bool: ...
    def checkpoint_is_due(self) -> bool: ...


def fit(
    trial: pytorch.PyTorchTrial,
    context: pytorch.PyTorchTrialContext,
    pace: Pace,
    steps: int,
    checkpoint: str | None,
    done: int,
    validate_first: bool,
) -> None:
    """Run Determined's `Trainer` from the checkpoint that holds `done` steps."""
    controller = functools.partial(_Controller, pace=pace, done=done)
    with mock.patch.object(pytorch, "_PyTorchTrialController", controller):
        pytorch.Trainer(trial, context).fit(
            max_length=pytorch.Batch(steps),
            validation_period=pytorch.Batch(pace.validations),
            reporting_period=pytorch.Batch(pace.reports),
            checkpoint_policy="none",  # Its `best` is the whole experiment's, not this trial's.
            latest_checkpoint=checkpoint,
            step_zero_validation=validate_first,
        )


class _Controller(pytorch._PyTorchTrialController):
    def __init__(self, pace: Pace, done: int, **arguments: Any) -> None:
        # Locally, Determined resumes with the data back at its start.
        super().__init__(**{**arguments, "steps_completed": done})
        self.pace = pace

    def _run(self) -> None:
        if self.pace.validation_is_due():  # The run was paused before or during this validation.
            with contextlib.suppress(pytorch._ShouldExit):
                self._validate()
                self._checkpoint(already_exiting=False)
        if not (self.pace.has_ended() or self.pace.validation_is_due()):
            super()._run()

    def _stop_requested(self) -> None:
        # Called after each report and each validation. A checkpoint waits for the validation.
        if self.pace.checkpoint_is_due() and not self._checkpoint_is_current():
            self._checkpoint(already_exiting=False)
        super()._stop_requested()

    def _save(self, path: Path) -> None:
        # Locally, each checkpoint would copy the whole working directory.
        no_copy = mock.patch.object(determined.util, "write_user_code")
        try:
            with no_copy if self.local_training else contextlib.nullcontext():
                super()._save(path)
        except (OSError, RuntimeError, SafetensorError) as error:  # torch reports no errno.
            raise RunFailed(
                f"Could not write a checkpoint in {path.parent}: {error}. If the disk is full, "
                "free some space. The same command goes on from the last whole checkpoint."
            ) from error

    def _load(self, load_path: Path) -> None:
        try:
            # Determined reads these with a bare `pickle.load`, and passes over a missing state.
            with (load_path / "trial_state.pkl").open("rb") as file:
                _PlainUnpickler(file).load()
            (load_path / "state_dict.pth").stat()
            super()._load(load_path)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            reason = first_line(error)
            raise UserError(
                f"The checkpoint {load_path} is damaged, or holds more than plain data: {reason} "
                "Restore it, or start a new run."
            ) from error


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}.")


class StateOnCpu(pytorch.PyTorchCallback):
    """Tensors of the lazy device cannot be saved."""

    def on_checkpoint_save_start(self, checkpoint: dict[str, Any]) -> None:
        for key in ("models_state_dict", "optimizers_state_dict"):
            checkpoint[key] = tree_map_only(torch.Tensor, torch.Tensor.cpu, checkpoint[key])
