"""Ends a search, with the winner's model, its test score and best.yaml. And opens it again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from nlptrials.analysis.outcome import add_extras
from nlptrials.config.document import dump_document
from nlptrials.errors import RunFailed, UserError
from nlptrials.files import remove, write_text
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import copy_predictions
from nlptrials.runs.result import Result
from nlptrials.search.asha import tie_warnings
from nlptrials.search.folds import publish_final
from nlptrials.search.importance import importance
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.recipe_trial import RECIPE_TRIAL, against_recipe
from nlptrials.search.record import result_so_far
from nlptrials.search.standings import winner
from nlptrials.training.publishing import share_model


def publish_best(
    job: Job,
    trials: Sequence[Trial],
    plan: Plan | None = None,
    baselines: dict[str, Any] | None = None,
) -> Result:
    """It can be repeated. `plan` is the winner's, and `baselines` their scores, if known."""
    best = winner(job.experiment, trials)
    lacks_model = best is not None and not (best.parts or job.model_of(best).exists())
    timed_out = job.is_time_up(trials) and (job.has_trials_left(trials) or lacks_model)
    if timed_out and (best is None or lacks_model):
        best = _best_with_a_model(job, trials)
    if best is None:
        count = f"All {len(trials)} trials failed. The first: " if job.searching else ""
        raise RunFailed(f"{count}{trials[0].error}")
    out, plan = RunFolder(job.out), plan or job.plan_of(best)
    result = result_so_far(job, trials, best)
    if best.parts:
        result = publish_final(job, best.parts[-1], result)
    # An earlier release moved a final model, and may have been killed before it wrote the result.
    if job.model_of(best).exists() or not best.parts:
        share_model(job.model_of(best), out.model)
    copy_predictions(out.trial(best.number).predictions, out.predictions)
    heading = f"# Repeats trial {best.number}, the best of this search: {_command(result)}\n"
    if job.searching:
        steps = plan.schedule.steps if best.status == "running" else result.steps
        write_text(job.out / layout.BEST_EXPERIMENT, heading + dump_document(_alone(plan, steps)))
    result = add_extras(plan, out, result, job.device, baselines)
    warnings = [*result.warnings, *_warnings(job, trials, best, timed_out)]
    result = replace(result, status="completed", error=None, warnings=warnings)
    if not (result.search and result.trials):
        return result
    findings = {
        "ended_by": "time_limit" if timed_out else None,
        "importance": importance(job.experiment.space, trials),
        "against_recipe": _against_recipe(job, trials[0], best, plan, result),
    }
    for entry in result.trials if timed_out else ():
        entry["status"] = "paused" if entry["status"] == "running" else entry["status"]
    return replace(result, search=result.search | {k: v for k, v in findings.items() if v})


def _command(winner: Result) -> str:
    """With another number of threads, a CPU would round differently."""
    compute, command = winner.compute or {}, "nlptrials run best.yaml"
    is_one_process = (compute.get("device"), compute.get("ranks")) == ("cpu", 1)
    if is_one_process and compute["threads"] != torch.get_num_threads():
        return f"OMP_NUM_THREADS={compute['threads']} {command}"
    return command


def _best_with_a_model(job: Job, trials: Sequence[Trial]) -> Trial:
    """Until a trial has ended, the best step of a paused one serves."""
    with_models = [trial for trial in trials if job.model_of(trial).exists()]
    best = winner(job.experiment, with_models)
    best = best or winner(job.experiment, [_so_far(job, trial) for trial in with_models])
    if best is None:
        raise RunFailed(
            "The time was up before any trial had a model. The same command goes on from here, "
            "and a longer --time-limit gets further."
        )
    return best


def _so_far(job: Job, paused: Trial) -> Trial:
    result = RunFolder(job.folder_of(paused)).result()
    if paused.status != "running" or not (result and result.metrics):
        return paused
    return replace(paused, score=job.sign * result.metrics[job.metric])


def _against_recipe(
    job: Job, first: Trial, best: Trial, plan: Plan, result: Result
) -> dict[str, Any] | None:
    if not job.is_recipe(first):
        return None
    if job.is_recipe(best):
        return {"verdict": "same"}
    if not job.tests_recipe:
        return {"verdict": "untested"}
    if first.score is None or not job.model_of(first).exists():
        return None
    model = job.model_of(first)
    found = against_recipe(plan, job.out, result, model, job.device)
    return found | {"model": model.relative_to(job.out).as_posix()}


def _warnings(job: Job, trials: Sequence[Trial], best: Trial, timed_out: bool) -> list[str]:
    warnings = []
    if failed := sum(trial.status == "failed" for trial in trials):
        warnings.append(f"{failed} of {len(trials)} trials failed; the report says why.")
    if timed_out:
        ended = sum(trial.status != "running" for trial in trials)
        unfinished = (
            f" The model is trial {best.number}'s so far." if best.status == "running" else ""
        )
        warnings.append(
            f"The time was up after {ended} of {job.max_trials} trials.{unfinished} The same "
            "command goes on from there."
        )
    elif len(trials) < job.max_trials:
        warnings.append(
            f"A callback ended the search after {len(trials)} of {job.max_trials} trials."
        )
    return warnings + tie_warnings(job.experiment.searcher, trials)


def remove_spare_model(job: Job, result: Result) -> None:
    """The winner's own copy, once the result is written. The recipe and a paused trial need it."""
    folder = RunFolder(job.out)
    remove(folder.trials / layout.FINAL_MODEL)
    if result.search and result.trials:
        number = result.search["best_trial"]
        is_recipe = job.tests_recipe and number == RECIPE_TRIAL
        if not is_recipe and result.trials[number - 1]["status"] != "paused":
            remove(folder.trial(number).model)


def reopen(job: Job, result: Result, ledger: Sequence[Trial]) -> None:
    """Give the winner its own copy again. model/ stays as it is until the search next ends."""
    assert result.search and result.trials
    folder = RunFolder(job.out)
    if len(ledger) < len(result.trials):
        raise UserError(
            f"{folder.trials} is gone, so this search cannot go on. Restore it, or choose another "
            "folder with --out."
        )
    best = ledger[result.search["best_trial"] - 1]
    if folder.has_model and not (best.parts or job.model_of(best).exists()):
        share_model(folder.model, job.model_of(best))


def _alone(plan: Plan, steps: int) -> Mapping[str, Any]:
    """The trial as a single run, with the length and validations that its searcher gave it."""
    document, schedule = plan.experiment.to_document(), plan.schedule
    searcher = plan.experiment.searcher.model_dump(include={"metric", "smaller_is_better"})
    if plan.experiment.searcher.length():
        document["hyperparameters"].pop("epochs", None)
        document["hyperparameters"] |= {
            "num_training_steps": schedule.schedule_steps,
            "validation_steps": sorted(step for step in schedule.validations.also if step < steps),
        }
        if steps != schedule.schedule_steps:
            searcher["max_length"] = {"batches": steps}
    return document | {"searcher": {"name": "single", **searcher}}
