"""The sentences about a search that both the terminal and the report show."""

from collections.abc import Mapping
from typing import Any

from nlptrials.config.duration import in_words
from nlptrials.config.searcher import beats
from nlptrials.runs.result import Result

VERDICTS = {
    "better": "beats the recipe by more than noise",
    "noise": "does not differ from the recipe by more than noise",
    "worse": "is worse than the recipe by more than noise",
}


def time_left(search: Mapping[str, Any]) -> str:
    seconds = search.get("seconds_left")
    return f"About {in_words(seconds)} left." if seconds else ""


def kept_line(result: Result) -> str | None:
    """Why the winner won."""
    if not (result.search and result.search["best_trial"] and result.trials):
        return None
    metric, number = result.metric, result.search["best_trial"]
    kept = result.trials[number - 1]["metrics"].get(metric)
    rivals = [
        trial
        for trial in result.trials
        if trial["number"] != number and trial["status"] in ("completed", "stopped")
    ]
    others = [trial["metrics"][metric] for trial in rivals]
    ahead = [t for t in rivals if kept is not None and beats(metric, t["metrics"][metric], kept)]
    score = f"{result.scored_on} {metric}"
    if result.seeds:
        reason = f"it is the best seed of the setting with the best mean {score}"
    elif ahead and all(_is_within_handicap(trial, metric, kept) for trial in ahead):
        reason = f"no other trial's {score} is better by more than noise"
    elif ahead:
        reason = "the time was up before a better trial had its model"
    elif kept in others:
        reason = f"it is the earliest of those that tie for the best {score}"
    else:
        reason = f"it has the best {score}"
    state = "leads so far" if result.status == "running" else "is kept"
    return f"Trial {number} {state}, as {reason}."


def _is_within_handicap(trial: Mapping[str, Any], metric: str, kept: float) -> bool:
    return bool(abs(trial["metrics"][metric] - kept) <= trial.get("handicap", 0))


def recipe_line(result: Result) -> str | None:
    """Whether the search has gained on its first trial, where that was the recipe."""
    found = (result.search or {}).get("against_recipe")
    if not found:
        return None
    if found["verdict"] == "same":
        return "No trial so far beats the recipe, which is trial 1."
    if found["verdict"] == "untested":
        return "Only test rows could tell whether it beats the recipe, trial 1. Set data.test."
    low, high = found["interval"]
    recipes = found["test_metrics"][result.metric]
    return (
        f"On the test rows, the winner {VERDICTS[found['verdict']]}: its {result.metric} differs "
        f"by {found['difference']:+.4f} (95% interval {low:+.4f} to {high:+.4f}) from trial 1's "
        f"{recipes:.4f}. That model is in {found['model']}."
    )


def importance_line(result: Result) -> str | None:
    shares = (result.search or {}).get("importance")
    if not shares:
        return None
    return "What mattered: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
