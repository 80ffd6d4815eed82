"""What a search prints."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from nlptrials.runs.result import Result
from nlptrials.runs.search_text import importance_line, kept_line, recipe_line, time_left


def progress_line(standing: Result) -> str:
    search, trials = standing.search, standing.trials
    assert search and trials
    running = sum(trial["status"] == "running" for trial in trials)
    line = f"{len(trials) - running} of {search['max_trials']} trials have ended"
    line += f", and {running} more begun." if running else "."
    if search["best_trial"]:
        score = f"{standing.metric} {standing.metrics[standing.metric]:.4f}"
        line += f" The best so far is trial {search['best_trial']}, with {score}."
    return f"{line} {time_left(search)}".strip()


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}"
        if isinstance(value, float)
        else f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )


def headline(result: Result) -> list[str]:
    return [*_winner_lines(result), *filter(None, [recipe_line(result), importance_line(result)])]


def _winner_lines(result: Result) -> list[str]:
    search, trials, metric, seeds = result.search, result.trials, result.metric, result.seeds
    assert search and trials
    counts = Counter(trial["status"] for trial in trials)
    states = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    best = trials[search["best_trial"] - 1]
    values = describe({name: best["hyperparameters"].get(name) for name in search["space"]})
    lines = [
        f"{search['name']} search: {counts.total()} trials ({states}), {search['steps']:,} steps."
    ]
    if not seeds:
        score = f"{result.scored_on} {metric} {result.metrics[metric]:.4f}"
        return [*lines, f"{kept_line(result)} It has {score}, with {values}"]
    failed = f", without {seeds['failed']} that failed" if seeds["failed"] else ""
    return [
        f"{result.scored_on.capitalize()} {metric} is "
        f"{seeds['mean'][metric]:.4f} ± {seeds['std'][metric]:.4f} "
        f"(mean and standard deviation of {len(seeds['trials'])} seeds{failed}).",
        *lines,
        f"The model kept, and scored below, is trial {best['number']}'s: {values}. "
        "It had the luckiest seed, so quote the mean.",
    ]
