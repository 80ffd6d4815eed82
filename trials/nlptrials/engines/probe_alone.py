"""A run that only fits a probe. It takes one process, folds and all, and needs no Determined."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from nlptrials import console
from nlptrials.analysis.outcome import Predict
from nlptrials.engines.lifecycle import finish, recording_failure, restore_report
from nlptrials.environment import is_chief
from nlptrials.files import remove, replacing
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import probe_for
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import write_predictions
from nlptrials.runs.result import Result
from nlptrials.tasks.base import joined_metrics
from nlptrials.tasks.held_out import Scored
from nlptrials.training.callbacks import Callback, Events
from nlptrials.training.history import History
from nlptrials.training.publishing import save_trained
from nlptrials.training.referee import Referee
from nlptrials.training.summary import summarise, with_fold_scores


def fit_probe(
    plan: Plan,
    out: Path,
    device: str = "auto",
    extras: bool = True,
    callbacks: Sequence[Callback] = (),
    events: Events | None = None,
    referee: Referee | None = None,
) -> Result | None:
    """It keeps no checkpoint: the embeddings are cached, so an unfinished run is fitted again."""
    if not is_chief():
        return None
    chosen, folder = choose_device(device), RunFolder(out.resolve())
    with folder.claim(plan.identity()), contextlib.ExitStack() as held:
        result = folder.result()
        is_whole = folder.has_model and folder.predictions.exists()
        if result and result.status == "completed" and is_whole:
            console.say(f"The run in {out} has finished already.")
            if extras:
                restore_report(folder)
            return result
        if events is None:
            events = Events.of(plan.experiment, folder.id, folder.path, plan.metric, callbacks)
            held.enter_context(events.whole_run(folder.result))
        held.enter_context(recording_failure(folder, plan))
        predict = _fit(plan, folder, chosen, events, referee)
        remove(folder.trials)  # An earlier release kept a probe's folds there.
        return finish(plan, folder, device, extras, predict=predict)


def _fit(
    plan: Plan, folder: RunFolder, device: torch.device, events: Events, referee: Referee | None
) -> Predict:
    """Write the model, its held-out predictions and its result."""
    corpus, started = plan.corpus, time.monotonic()
    advice = " To fine-tune it too, set hyperparameters.epochs." if corpus.validation else ""
    console.say(f"Fitting a head on the frozen {plan.source.name}, on {device}.{advice}")
    events.run.steps = 0
    probe = probe_for(plan.task)(plan.source, plan.task, plan.settings, corpus, plan.cache, device)
    head = probe.fit()
    held_out = probe.held_out(corpus, head)
    scored = held_out.scored(plan.task, plan.settings)
    decision, scores = scored.task.decision, {"": scored.metrics() if scored.rows else {}}
    for split, rows in corpus.also_validation.items():
        scores[split] = Scored.of(scored.task, probe.logits(head, rows), rows).metrics()
    metrics = joined_metrics(scores)

    if referee is None or referee.can_win(metrics):
        with replacing(folder.model) as draft:
            own_scores = {} if corpus.folds else metrics  # Out of fold, other heads gave them.
            save_trained(draft, probe.model_with(head), plan, decision, own_scores)
    write_predictions(folder.predictions, scored, plan.truncated(scored.rows), fold=held_out.fold)
    history = History(ended_by="length", seconds=time.monotonic() - started)
    history.add_validation(metrics, plan.metric, probe=True)
    compute = {"precision": "fp32", "kernel": probe.model.kernel, "device": device.type}
    result = summarise(plan, history, compute | {"ranks": 1, "threads": torch.get_num_threads()})
    if corpus.folds:
        result = with_fold_scores(result, scored, corpus.folds)
    folder.write_result(result)
    _tell_callbacks(events, result)
    return lambda rows: decision.calibrate(probe.logits(head, rows))


def _tell_callbacks(events: Events, result: Result) -> None:
    if not result.folds:
        events.validation(0, result.metrics)
        return
    for fold in result.folds:
        own = Result(status="completed", metric=result.metric, metrics=fold["metrics"])
        events.of_fold(fold["fold"]).trial_end(own)
    if events.run.trial is None:  # In a search, only the winner has a final model.
        events.of_final({}).trial_end(Result(status="completed", metric=result.metric))
