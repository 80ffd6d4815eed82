"""Runs one rank of one trial. Local runs and cluster runs both come through here."""

from collections.abc import Callable

import torch
from determined import core, pytorch

from nlptrials.errors import Interrupted
from nlptrials.models.devices import reusing_memory
from nlptrials.training.determined import harness
from nlptrials.training.display import Display
from nlptrials.training.pacer import Pacer
from nlptrials.training.plan import Plan
from nlptrials.training.signals import catching_signals
from nlptrials.training.supervisor import Pruner
from nlptrials.training.trial import TextTrial
from nlptrials.training.trial_classes import trial_class


def fit(
    plan: Plan,
    session: core.Context,
    device: torch.device,
    checkpoint: str | None,
    done: int,
    keeper: Callable[[TextTrial], pytorch.PyTorchCallback],
    pruner: Pruner | None = None,
) -> TextTrial:
    """Train until the trial ends or is paused. `keeper` makes the chief's own callback."""
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + session.distributed.local_rank)
        torch.cuda.set_device(device)
    context = harness.trial_context(session, plan.experiment, device)
    trial = trial_class(plan.source.model_type)(context, plan)
    trial.supervisor.pruner = pruner
    trial.callbacks["pacer"] = pacer = Pacer(trial)
    if session.distributed.rank == 0:
        trial.callbacks |= {"display": Display(trial), "keeper": keeper(trial)}
    first = plan.experiment.harness.perform_initial_validation
    with reusing_memory(), catching_signals(pacer.interrupt):
        harness.fit(trial, context, pacer, plan.schedule.steps, checkpoint, done, first)
    if number := pacer.agree_on_signal():
        raise Interrupted(number)
    return trial
