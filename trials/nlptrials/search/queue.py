"""What the workers are to train next: a trial, a fold, or the winner's model."""

from collections.abc import Sequence

from nlptrials.console import say
from nlptrials.files import remove
from nlptrials.search import folds
from nlptrials.search.draws import draw, positions_of
from nlptrials.search.job import Job
from nlptrials.search.ledger import FINAL, Trial, editing, trainings
from nlptrials.search.standings import winner


def take(job: Job, worker: int) -> Trial | None:
    with editing(job.out) as ledger:
        # A job that Slurm has requeued comes back to the trial that it had.
        if own := [each for each in trainings(ledger) if each.worker == worker]:
            return own[0]
        if job.is_time_up(ledger):
            _add_final_in_time(job, ledger)
            offered = [each for each in waiting(ledger) if each.fold == FINAL]
        else:
            if not waiting(ledger):
                _add_work(job, ledger)
            offered = waiting(ledger)
        if not offered:
            return None
        offered[0].worker = worker
        return offered[0]


def is_done(job: Job) -> bool:
    """Whether the best model can be published. Any worker that is left is then stopped."""
    with editing(job.out) as ledger:
        if job.is_time_up(ledger):
            _add_final_in_time(job, ledger)
            needed = [each for each in trainings(ledger) if each.fold == FINAL or _is_held(each)]
            return not job.folds or all(each.status != "running" for each in needed)
        if job.has_trials_left(ledger):
            return False
        _add_winners_model(job, ledger)
        return all(each.status != "running" for each in trainings(ledger))


def waiting(ledger: Sequence[Trial]) -> list[Trial]:
    return [each for each in trainings(ledger) if each.status == "running" and each.worker is None]


def _is_held(training: Trial) -> bool:
    return training.status == "running" and training.worker is not None


def _add_work(job: Job, ledger: list[Trial]) -> None:
    if not job.has_trials_left(ledger):
        _add_winners_model(job, ledger)
    elif job.undrawn(ledger):
        if job.recipe_values is not None and not ledger:
            values = dict(job.recipe_values)
            trial = Trial(1, positions_of(job.experiment.space, values), values)
        else:
            trial = draw(job.experiment, ledger, job.sampler)
        trial.parts = folds.folds_of(job, trial)
        ledger.append(trial)


def _add_winners_model(job: Job, ledger: Sequence[Trial]) -> None:
    best = winner(job.experiment, ledger)
    if best and best.parts:
        folds.add_final(best)
    elif best and not job.model_of(best).exists():
        # With more seeds, a setting that had lost may win.
        say(f"{job.name_of(best)} is now the best, and its model was deleted. It trains again.")
        remove(job.folder_of(best))
        best.status, best.score, best.outcome = "running", None, {}


def _add_final_in_time(job: Job, ledger: Sequence[Trial]) -> None:
    """Once every fold has paused, as one that ends could change the winner."""
    best = winner(job.experiment, ledger)
    if best and best.parts and not any(_is_held(each) and each.fold for each in trainings(ledger)):
        folds.add_final(best)
