"""Which settings mattered, by Optuna's fANOVA.

Optuna's default, PED-ANOVA, looks at the best tenth of the trials. In a small search that is one.
"""

import random
from collections.abc import Mapping, Sequence

import optuna

from nlptrials.config.ranges import Range
from nlptrials.search.draws import distribution, new_study, positions_of
from nlptrials.search.ledger import Trial

FEWEST_TRIALS = 8
TRIALS_PER_SETTING = 2
MOST_TRIALS = 200  # The cost grows faster than their number, so of more a sample is taken.
TREES = 16


def importance(space: Mapping[str, Range], trials: Sequence[Trial]) -> dict[str, float] | None:
    """Each setting's share of the scores' variance, largest first. None until it can be told."""
    scores = [trial.score for trial in trials if trial.score is not None]
    if len(space) < 2 or len(set(scores)) < 2:
        return None
    distributions = {name: distribution(searched) for name, searched in space.items()}
    worst, ended = max(scores), []
    for trial in trials:
        positions = positions_of(space, trial.values)
        if trial.status != "running" and len(positions) == len(space):
            score = worst if trial.score is None else trial.score  # A rate that diverges matters.
            ended.append((positions, (score - worst) / (worst - min(scores))))
    if len(ended) < max(FEWEST_TRIALS, TRIALS_PER_SETTING * len(space)):
        return None
    if len(ended) > MOST_TRIALS:
        ended = random.Random(0).sample(ended, MOST_TRIALS)
    study = new_study()
    for positions, score in ended:
        study.add_trial(
            optuna.trial.create_trial(params=positions, distributions=distributions, value=score)
        )
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=TREES, seed=0)
    try:
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    except RuntimeError:  # Those trials all have one score.
        return None
    return {name: round(float(share), 4) for name, share in shares.items()}
