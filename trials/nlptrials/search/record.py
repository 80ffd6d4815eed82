"""A search's result.json, and the lines that sum it up."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.standings import seed_summary, winner
from nlptrials.training.run_folder import RunFolder
from nlptrials.training.saved import trial_folder

OUTCOME = ("hyperparameters", "steps", "best_step", "metrics", "train_seconds")


def progress_record(job: Job, trials: Sequence[Trial]) -> dict[str, Any]:
    """The leading trial's own result, with every trial beside it."""
    experiment, best = job.experiment, winner(job.experiment, trials)
    entries = [_entry(trial) for trial in trials]
    record = RunFolder(trial_folder(job.out, best.number)).result() if best else {}
    if best and (seeds := seed_summary(best, trials)):
        record["seeds"] = seeds
    return record | {
        "name": experiment.document.get("name"),
        "status": "running",
        "metric": job.metric,
        "search": {
            "name": experiment.searcher.name,
            "space": {n: r.model_dump(exclude_none=True) for n, r in experiment.space.items()},
            "max_trials": job.max_trials,
            "best_trial": best and best.number,
            "steps": sum(entry["steps"] for entry in entries),
            "train_seconds": sum(entry["train_seconds"] for entry in entries),
        },
        "trials": entries,
    }


def _entry(trial: Trial) -> dict[str, Any]:
    unstarted: dict[str, Any] = {"steps": 0, "best_step": None, "metrics": {}, "train_seconds": 0.0}
    entry = {"number": trial.number, "status": trial.status, **unstarted, **trial.outcome}
    entry["hyperparameters"] = {**trial.outcome.get("hyperparameters", {}), **trial.values}
    return entry | ({"error": trial.error} if trial.error else {})


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={json.dumps(value)}"
        for name, value in values.items()
    )


def headline(result: Mapping[str, Any]) -> list[str]:
    search, metric, seeds = result["search"], result["metric"], result.get("seeds")
    counts = Counter(trial["status"] for trial in result["trials"])
    states = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    best = result["trials"][search["best_trial"] - 1]
    values = describe({name: best["hyperparameters"][name] for name in search["space"]})
    lines = [
        f"{search['name']} search: {counts.total()} trials ({states}), {search['steps']:,} steps."
    ]
    if not seeds:
        score = f"validation {metric} {result['metrics'][metric]:.4f}"
        lines.append(f"Trial {best['number']} is the best, with {score}: {values}")
        others = (trial for trial in result["trials"] if trial is not best and "error" not in trial)
        tied = sum(trial["metrics"].get(metric) == best["metrics"][metric] for trial in others)
        return [*lines, f"It ties with {tied} more; the earliest is kept."] if tied else lines
    failed = f", without {seeds['failed']} that failed" if seeds["failed"] else ""
    return [
        f"Validation {metric} is {seeds['mean'][metric]:.4f} ± {seeds['std'][metric]:.4f} "
        f"(mean and standard deviation of {len(seeds['trials'])} seeds{failed}).",
        *lines,
        f"The model kept, and scored below, is trial {best['number']}'s: {values}. "
        "It had the luckiest seed, so quote the mean.",
    ]
