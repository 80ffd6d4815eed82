"""The models that a trial starts from or learns from, and the texts that they have seen."""

from nlptrials.config.experiment import Experiment
from nlptrials.data.seen import Seen
from nlptrials.data.unseen import Earlier
from nlptrials.io.cache import Cache
from nlptrials.runs.layout import is_ours
from nlptrials.runs.seen import seen_before, seen_by


def inherited(start: str | None, teacher: str | None, cache: Cache) -> Seen:
    """What a model has seen before its first step."""
    seen = Seen()
    if start and is_ours(start):
        seen |= seen_by(start, cache)
    if teacher:
        seen |= seen_by(teacher, cache)
    return seen


def earlier_models(experiment: Experiment, start: str | None, cache: Cache) -> Earlier:
    """Those of all a search's trials, which are ranked on the same rows."""
    settings = experiment.hyperparameters
    starts = experiment.searched_models.get("model_name_or_path", [start])
    if "model_type" in experiment.searched:  # Other trials may keep the weights that this drops.
        starts = [*starts, settings.model_name_or_path]
    starts = [name for name in starts if name and is_ours(name)]
    teachers = [
        name for name in experiment.searched_models.get("teacher", [settings.teacher]) if name
    ]
    data = experiment.data
    only_trains = isinstance(data.validation, str) and not isinstance(data.test, float)
    scored_file = None if data.include_seen or only_trains else data.train
    seen = Seen()
    for name in (*starts, *teachers):
        seen |= seen_before(name, scored_file, cache, "data.include_seen=true")
    return Earlier(seen, has_start=bool(starts), has_teacher=bool(teachers))
