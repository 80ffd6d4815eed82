"""Makes Determined's contexts from our experiment, and reads an experiment from Determined's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import determined
import torch
from determined import core, pytorch
from determined.common import storage

from nlptrials.config.experiment import Experiment, parse_trial
from nlptrials.recipe.plan import Plan


def experiment_of(context: pytorch.PyTorchTrialContext) -> Experiment:
    """The context's config, with the values drawn for this trial in place of any ranges."""
    document = context._exp_conf or {}
    drawn = context._hparams or {}
    settings = {**(document.get("hyperparameters") or {}), **drawn}
    return parse_trial(document, settings)


def plain(setting: Any) -> Any:
    """A master writes each constant as {type: const, val: ...}, the leaves of a map too."""
    if not isinstance(setting, Mapping):
        return setting
    if "type" not in setting:
        return {name: plain(inner) for name, inner in setting.items()}
    return setting["val"] if setting["type"] == "const" else setting


def trial_settings(config: Mapping[str, Any], drawn: Mapping[str, Any]) -> dict[str, Any]:
    """Constants come from the config, which `det experiment continue` may have changed."""
    given = (config.get("hyperparameters") or {}).items()
    constants = {k: plain(v) for k, v in given if isinstance(v, Mapping) and "val" in v}
    return {**drawn, **constants}


def cluster_trial(info: determined.ClusterInfo) -> tuple[Experiment, int]:
    """What the master asks this trial to train, and the steps that it has done."""
    settings = trial_settings(info.trial._config, info.trial.hparams)
    done = info.trial._steps_completed if info.latest_checkpoint else 0
    return parse_trial(info.trial._config, settings), done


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


class TrialContext(pytorch.PyTorchTrialContext):
    """`pytorch.init` sets no seed locally, and counts GPUs that torch may be unable to use."""

    def __init__(self, session: core.Context, plan: Plan, device: torch.device) -> None:
        super().__init__(
            core_context=session,
            trial_seed=plan.settings.seed,
            hparams=plan.settings.model_dump(exclude_none=True),
            slots_per_trial=1,  # Otherwise it rounds the batch size down to a multiple of this.
            num_gpus=0,
            exp_conf=plan.experiment.to_document(),
            aggregation_frequency=1,
            steps_completed=0,
            managed_training=True,
            debug_enabled=False,
            enable_tensorboard_logging=False,
        )
        self.plan, self.device = plan, device
        self._per_slot_batch_size = max(plan.settings.global_batch_size // self.distributed.size, 1)
