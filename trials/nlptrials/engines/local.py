"""Trains one trial into a run folder: in this process, in several, or under torchrun."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from determined import core

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.engines import baselines
from nlptrials.engines.group import Group
from nlptrials.engines.launch import launch
from nlptrials.engines.lifecycle import finish, recording_failure, restore_report
from nlptrials.engines.probe_alone import fit_probe
from nlptrials.environment import world_size
from nlptrials.errors import RunFailed, UserError
from nlptrials.models.devices import choose_device
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result
from nlptrials.training.callbacks import Callback, Events
from nlptrials.training.determined.contexts import local_core
from nlptrials.training.determined.ranks import joined
from nlptrials.training.loop import fit
from nlptrials.training.publishing import restore_best
from nlptrials.training.referee import Referee


def train(
    plan: Plan,
    out: Path,
    *,
    device: str = "auto",
    slots: int | None = None,
    referee: Referee | None = None,
    extras: bool = True,
    callbacks: Sequence[Callback] = (),
    events: Events | None = None,
) -> Result | None:
    """Train or resume. Under torchrun, only the chief returns a result.

    `extras` are the test score, the baselines and the report.
    `callbacks` are for a whole run. `events` and `referee` are for a part of a search, whose result
    is still `running` if the time is up.
    """
    if plan.is_probe_alone:
        return fit_probe(plan, out, device, extras, callbacks, events, referee)
    if plan.corpus.folds and plan.validation:
        raise RunFailed("This plan has folds, and would be scored on the rows that it trains on.")
    chosen, folder = choose_device(device), RunFolder(out.resolve())
    slots = _slots(plan.experiment, chosen, slots)
    with joined(chosen) as ranks, contextlib.ExitStack() as held:
        result = _claim(folder, plan, ranks, held)
        chief = ranks.rank == 0
        if result.status in ("completed", "stopped"):
            console.say(f"The run in {out} has finished already.")
            if chief and extras:
                restore_best(folder, plan, result)
                restore_report(folder)
            return result if chief else None
        if chief and events is None:
            events = Events.of(plan.experiment, folder.id, folder.path, plan.metric, callbacks)
            held.enter_context(events.whole_run(folder.result))
        if chief:
            held.enter_context(recording_failure(folder, plan))
        beside = None
        if chief and extras and not result.ended_by and baselines.pays(plan, chosen):
            beside = held.enter_context(baselines.scoring_baselines(plan))
        if result.ended_by:
            console.say(f"The training in {out} has finished already.")
        elif slots == 1:
            _fit(plan, folder, chosen, referee, events, ranks)
        else:
            work = functools.partial(_fit_rank, plan.again, folder, chosen, referee, events)
            launch(work, slots, threads=max(torch.get_num_threads() // slots, 1))
        if not chief:
            return None
        result = folder.result() or result
        if referee and not result.ended_by and referee.is_time_up():
            return result
        if extras:
            restore_best(folder, plan, result)
        return finish(plan, folder, device, extras, beside() if beside else None)


def _slots(experiment: Experiment, device: torch.device, asked: int | None) -> int:
    """How many processes to start."""
    if Group.current:  # A cluster has started them.
        experiment.hyperparameters.check_ranks(Group.current.place.size)
        return Group.current.place.size
    if world_size() > 1:
        if asked not in (None, 1):
            raise UserError("torchrun has started the ranks already. Leave out --slots.")
        return 1
    present = torch.cuda.device_count() - (device.index or 0) if device.type == "cuda" else 1
    wanted = max(experiment.harness.slots_per_trial, 1)
    if asked is None and wanted > present:
        console.say(
            f"resources.slots_per_trial is {wanted}, and this machine has {present} {device.type} "
            f"device, so the run uses {present}. --slots sets the number of ranks."
        )
    slots = min(wanted, present) if asked is None else asked
    if slots < 1 or (device.type == "cuda" and slots > present):
        most = f" to {present}, one for each GPU" if device.type == "cuda" else " up"
        raise UserError(f"--slots is {slots}. Choose a number from 1{most}.")
    experiment.hyperparameters.check_ranks(slots)
    return slots


def _claim(
    folder: RunFolder, plan: Plan, ranks: core.DistributedContext, held: contextlib.ExitStack
) -> Result:
    """The chief locks the folder. Every rank gets the result so far, or raises its error."""
    found: Result | UserError = Result()
    if ranks.rank == 0:
        try:
            held.enter_context(folder.claim(plan.identity()))
            found = folder.result() or found
        except UserError as error:
            found = error
    shared: Result | UserError = ranks.broadcast(found)
    if isinstance(shared, UserError):
        raise shared
    return shared


def _fit_rank(
    make_plan: Callable[[], Plan],
    folder: RunFolder,
    device: torch.device,
    referee: Referee | None,
    events: Events | None,
    init_method: str,
) -> None:
    plan = make_plan()
    own_events = events.in_rank() if events else contextlib.nullcontext()
    with own_events as events, joined(device, init_method) as ranks:
        _fit(plan, folder, device, referee, events, ranks)


def _fit(
    plan: Plan,
    folder: RunFolder,
    device: torch.device,
    referee: Referee | None,
    events: Events | None,
    ranks: core.DistributedContext,
) -> None:
    checkpoint, done = ranks.broadcast(folder.latest_checkpoint() if ranks.rank == 0 else None)
    if checkpoint and not all(ranks.allgather((folder.checkpoints / checkpoint).is_dir())):
        raise UserError(
            f"To resume, every node must see {folder.checkpoints}. "
            "Put --out on a shared file system, or copy the folder to each node."
        )
    with local_core(folder.checkpoints, folder.tensorboard, ranks) as session:
        pruner = referee.goes_on if referee else None
        fit(plan, session, device, checkpoint, done, folder, pruner, events, referee)
