"""Trains one trial into a run folder: in this process, in several, or under torchrun."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from determined import core

from nlptrials import console
from nlptrials.analysis.outcome import add_extras, say_new_warnings
from nlptrials.analysis.report import write_report
from nlptrials.config.experiment import Experiment
from nlptrials.engines import baselines
from nlptrials.engines.group import Group
from nlptrials.engines.launch import launch
from nlptrials.errors import UserError
from nlptrials.models.devices import choose_device
from nlptrials.training.callbacks import Callback, Events
from nlptrials.training.determined.contexts import local_core
from nlptrials.training.determined.ranks import joined, world_size
from nlptrials.training.folds import Part, prepare_part
from nlptrials.training.history import History
from nlptrials.training.loop import Pruner, fit
from nlptrials.training.plan import Plan
from nlptrials.training.recorder import restore_best, result_so_far
from nlptrials.training.result import Result, Status
from nlptrials.training.run_folder import RunFolder


def train(
    experiment: Experiment,
    out: Path,
    *,
    device: str = "auto",
    slots: int | None = None,
    pruner: Pruner | None = None,
    part: Part | None = None,
    extras: bool = True,
    callbacks: Sequence[Callback] = (),
    events: Events | None = None,
) -> Result | None:
    """Train or resume. Under torchrun, only the chief returns a result.

    `part` is one fold, or the final model.
    `extras` are the test score, the baselines and the report.
    `callbacks` are for a whole run, and `events` for a part of a search.
    """
    chosen, folder = choose_device(device), RunFolder(out.resolve())
    slots = _slots(experiment, chosen, slots)
    plan = prepare_part(experiment, part)
    if experiment.searcher.name == "single" and not part:  # Else they were printed once, for all.
        plan.corpus.say_remarks()
    with joined(chosen) as ranks, contextlib.ExitStack() as held:
        result = _claim(folder, plan, ranks, held)
        chief = ranks.rank == 0
        if result.status in ("completed", "stopped"):
            console.say(f"The run in {out} has finished already.")
            if chief and extras:
                restore_best(folder, plan, result)
                if not (folder.path / "report.html").exists():
                    write_report(folder.path)  # The run was killed just before writing it.
            return result if chief else None
        if chief and events is None:
            events = Events.of(plan.experiment, folder.id, folder.path, plan.metric, callbacks)
            held.enter_context(events.whole_run(folder.result))
        if chief:
            held.enter_context(_recording_failure(folder, plan))
        beside = None
        if chief and extras and not result.ended_by and baselines.pays(plan, chosen):
            beside = held.enter_context(baselines.scoring_baselines(plan))
        if result.ended_by:
            console.say(f"The training in {out} has finished already.")
        elif slots == 1:
            _fit(plan, folder, chosen, pruner, events, ranks)
        else:
            work = functools.partial(_fit_rank, experiment, part, folder, chosen, pruner, events)
            launch(work, slots, threads=max(torch.get_num_threads() // slots, 1))
        scores = beside() if beside else None
        return _finish(plan, folder, device, extras, scores) if chief else None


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
            held.enter_context(folder.claim(plan.experiment, plan.digests()))
            found = folder.result() or found
        except UserError as error:
            found = error
    shared: Result | UserError = ranks.broadcast(found)
    if isinstance(shared, UserError):
        raise shared
    return shared


@contextlib.contextmanager
def _recording_failure(folder: RunFolder, plan: Plan) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError):  # The disk may be full.
            folder.prune_checkpoints()
            result = folder.result() or result_so_far(plan, History())
            if isinstance(error, KeyboardInterrupt):
                console.say(f"Stopped. The same command goes on from step {result.steps:,}.")
            folder.write_result(result.cut_short(error))
        raise


def _fit_rank(
    experiment: Experiment,
    part: Part | None,
    folder: RunFolder,
    device: torch.device,
    pruner: Pruner | None,
    events: Events | None,
    init_method: str,
) -> None:
    with console.muted():  # The parent process has printed the same messages.
        plan = prepare_part(experiment, part)
    own_events = events.in_rank() if events else contextlib.nullcontext()
    with own_events as events, joined(device, init_method) as ranks:
        _fit(plan, folder, device, pruner, events, ranks)


def _fit(
    plan: Plan,
    folder: RunFolder,
    device: torch.device,
    pruner: Pruner | None,
    events: Events | None,
    ranks: core.DistributedContext,
) -> None:
    checkpoint, done = ranks.broadcast(folder.latest_checkpoint() if ranks.rank == 0 else None)
    if checkpoint and not all(ranks.allgather((folder.checkpoints / checkpoint).is_dir())):
        raise UserError(
            f"To resume, every node must see {folder.checkpoints}. "
            "Put --out on a shared file system, or copy the folder to each node."
        )
    with local_core(folder.checkpoints, folder.path / "tensorboard", ranks) as session:
        fit(plan, session, device, checkpoint, done, folder, pruner, events)


def _finish(
    plan: Plan, folder: RunFolder, device: str, extras: bool, scores: dict[str, Any] | None
) -> Result:
    result = folder.result()
    assert result is not None
    if extras:
        restore_best(folder, plan, result)
        result = add_extras(plan, folder.path, result, device, scores)
    status: Status = "stopped" if result.ended_by == "searcher" else "completed"
    result = folder.write_result(dataclasses.replace(result, status=status, error=None))
    say_new_warnings(plan, result)
    if extras:
        write_report(folder.path)
    return result
