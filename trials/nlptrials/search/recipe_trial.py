"""A search's first trial may be the recipe itself, which the winner is then tested against.

The winner is the best of many on the validation rows, so only the test rows can tell.
"""

import dataclasses
from pathlib import Path
from typing import Any

from nlptrials.analysis.compare import compare
from nlptrials.analysis.compare.scored import Comparison, Run
from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import Searcher
from nlptrials.data.examples import Schema
from nlptrials.inference.predictor import open_predictor
from nlptrials.recipe.plan import Plan
from nlptrials.recipe.resolve import STEP_KEYS
from nlptrials.runs import layout
from nlptrials.runs.predictions import read_with_logits
from nlptrials.runs.result import Result
from nlptrials.tasks import task_for
from nlptrials.tasks.held_out import Scored

RECIPE_TRIAL = 1


def recipe_of(experiment: Experiment) -> Experiment:
    """What `run` would train with no ranges and no searcher. It is never pruned."""
    kept = {"metric", "smaller_is_better", "max_length"}
    searcher = Searcher(**experiment.searcher.model_dump(include=kept, exclude_unset=True))
    trial = experiment.trial(dict.fromkeys(experiment.space))
    # The search of a step's settings would ask for steps, where the recipe may take none.
    return dataclasses.replace(trial, searcher=searcher, searched=trial.searched - set(STEP_KEYS))


def against_recipe(
    plan: Plan, out: Path, result: Result, recipes_model: Path, device: str
) -> dict[str, Any]:
    """For `search.against_recipe`. `plan` and `result` are those of another trial, which won."""
    rows, metric = plan.corpus.test, plan.metric
    assert rows is not None and result.schema
    task = task_for(Schema.from_json(result.schema))
    logits = task.saved_logits(read_with_logits(out, layout.TEST_PREDICTIONS))
    predictor = open_predictor(str(recipes_model), device, plan.cache)
    recipe = Scored(predictor.task, predictor.logits(rows), rows)
    runs = [Run("recipe", metric, [recipe]), Run("winner", metric, [Scored(task, logits, rows)])]
    line = compare(Comparison(runs, "test"))["runs"][1]
    found = {key: line[key] for key in ("verdict", "difference", "interval")}
    return {**found, "test_metrics": recipe.metrics()}
