"""A search's result: its result.json, the best trial's files, and a summary to print."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlptrials.analysis.outcome import add_extras
from nlptrials.config.document import dump_document
from nlptrials.errors import RunFailed
from nlptrials.files import write_text
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import copy_predictions
from nlptrials.runs.result import Result
from nlptrials.search.asha import tie_warnings
from nlptrials.search.folds import publish_final
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.standings import seed_summary, winner


def result_so_far(job: Job, trials: Sequence[Trial]) -> Result:
    """The leading trial's own result, with an entry for every trial."""
    experiment, best = job.experiment, winner(job.experiment, trials)
    entries = [_entry(trial) for trial in trials]
    leader = RunFolder(job.out).trial(best.number).result() if best else None
    name = experiment.document.get("name")
    result = replace(leader or Result(), name=name, status="running", metric=job.metric)
    if not job.searching:
        return result
    return replace(
        result,
        seeds=seed_summary(best, trials) if best else None,
        search={
            "name": experiment.searcher.name,
            "space": {n: r.model_dump(exclude_none=True) for n, r in experiment.space.items()},
            "max_trials": job.max_trials,
            "best_trial": best and best.number,
            "steps": sum(entry["steps"] for entry in entries),
            "train_seconds": sum(entry["train_seconds"] for entry in entries),
        },
        trials=entries,
    )


def _entry(trial: Trial) -> dict[str, Any]:
    unstarted: dict[str, Any] = {"steps": 0, "best_step": None, "metrics": {}, "train_seconds": 0.0}
    entry = {"number": trial.number, "status": trial.status, **unstarted, **trial.outcome}
    entry["hyperparameters"] = {**trial.outcome.get("hyperparameters", {}), **trial.values}
    return entry | ({"error": trial.error} if trial.error else {})


def publish_best(job: Job, trials: Sequence[Trial], plan: Plan | None = None) -> Result:
    """Give the search its best trial's model, test score and best.yaml. It can be repeated.

    `plan` is that trial's, if the caller has it.
    """
    best = winner(job.experiment, trials)
    if best is None:
        count = f"All {len(trials)} trials failed. The first: " if job.searching else ""
        raise RunFailed(f"{count}{trials[0].error}")
    out, result, plan = RunFolder(job.out), result_so_far(job, trials), plan or job.plan_of(best)
    folder = out.trial(best.number)
    if best.parts:
        result = publish_final(job, best.parts[-1], result)
    elif folder.model.exists():
        folder.model.rename(out.model)
    copy_predictions(folder.predictions, out.predictions)
    heading = f"# Repeats trial {best.number}, the best of this search: nlptrials run best.yaml\n"
    if job.searching:
        document = dump_document(_alone(plan, result.steps))
        write_text(job.out / layout.BEST_EXPERIMENT, heading + document)
    result = add_extras(plan, out, result, job.device)
    if failed := sum(trial.status == "failed" for trial in trials):
        warning = f"{failed} of {len(trials)} trials failed; the report says why."
        result = replace(result, warnings=[*result.warnings, warning])
    if len(trials) < job.max_trials:
        warning = f"A callback ended the search after {len(trials)} of {job.max_trials} trials."
        result = replace(result, warnings=[*result.warnings, warning])
    ties = tie_warnings(job.experiment.searcher, trials)
    return replace(result, status="completed", warnings=[*result.warnings, *ties])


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


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}"
        if isinstance(value, float)
        else f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )


def headline(result: Result) -> list[str]:
    search, trials, metric, seeds = result.search, result.trials, result.metric, result.seeds
    assert search and trials
    counts = Counter(trial["status"] for trial in trials)
    states = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    best = trials[search["best_trial"] - 1]
    values = describe({name: best["hyperparameters"][name] for name in search["space"]})
    lines = [
        f"{search['name']} search: {counts.total()} trials ({states}), {search['steps']:,} steps."
    ]
    if not seeds:
        score = f"{result.scored_on} {metric} {result.metrics[metric]:.4f}"
        lines.append(f"Trial {best['number']} is the best, with {score}: {values}")
        others = (trial for trial in trials if trial is not best and "error" not in trial)
        tied = sum(trial["metrics"].get(metric) == best["metrics"][metric] for trial in others)
        return [*lines, f"It ties with {tied} more; the earliest is kept."] if tied else lines
    failed = f", without {seeds['failed']} that failed" if seeds["failed"] else ""
    return [
        f"{result.scored_on.capitalize()} {metric} is "
        f"{seeds['mean'][metric]:.4f} ± {seeds['std'][metric]:.4f} "
        f"(mean and standard deviation of {len(seeds['trials'])} seeds{failed}).",
        *lines,
        f"The model kept, and scored below, is trial {best['number']}'s: {values}. "
        "It had the luckiest seed, so quote the mean.",
    ]
