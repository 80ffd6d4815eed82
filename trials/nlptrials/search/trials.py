"""One worker's loop: take a trial, train it, and record how it went."""

import contextlib
import glob
import traceback
from pathlib import Path

from nlptrials.config.experiment import MODEL_KEYS
from nlptrials.console import muted, say
from nlptrials.engines import local
from nlptrials.errors import RunFailed, UserError
from nlptrials.files import remove, write_record
from nlptrials.search.asha import Pruner
from nlptrials.search.draws import draw
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial, editing, holding
from nlptrials.search.record import describe, result_so_far
from nlptrials.search.standings import contenders
from nlptrials.training.plan import prepare
from nlptrials.training.run_folder import RunFolder
from nlptrials.training.saved import trial_folder

FAMILY_KEYS = {*MODEL_KEYS, "model_type", "head", "loss", "trial"}
# Only these can make one trial fail to load or to run on this machine, and not another.
START_KEYS = {*FAMILY_KEYS, "backend", "precision", "kernel", "embeddings"}
OUTCOME = ("hyperparameters", "steps", "best_step", "metrics", "train_seconds")


def work(job: Job, worker: int, quiet: bool = False) -> None:
    """Run trials until none is left to take. It raises only errors that every trial would have."""
    while trial := _take(job, worker):
        say(f"Trial {trial.number}/{job.max_trials}: {describe(trial.values)}")
        error = _train(job, trial, quiet)
        with editing(job.out) as ledger:
            finish(job, ledger[trial.number - 1], error)
        tidy(job)


def _take(job: Job, worker: int) -> Trial | None:
    with editing(job.out) as ledger:
        waiting = (t for t in ledger if t.status == "running" and t.worker is None)
        trial = next(waiting, None)
        if trial is None and len(ledger) < job.max_trials:
            trial = draw(job.experiment, ledger, job.sampler)
            ledger.append(trial)
        if trial:
            trial.worker = worker
    return trial


def _train(job: Job, trial: Trial, quiet: bool) -> str | None:
    """Return why the trial failed, if it did."""
    folder, pruner = trial_folder(job.out, trial.number), None
    if trial.bracket is not None:
        pruner = Pruner(job.out, trial.number, job.experiment.searcher, job.metric, job.sign)
    try:
        with muted() if quiet else contextlib.nullcontext():
            experiment = job.experiment.trial(trial.values)
            result = local.train(
                experiment, folder, device=job.device, slots=job.slots, pruner=pruner, extras=False
            )
    except OSError:
        raise  # A full disk is not the trial's fault. It is resumed with the search.
    except UserError as error:
        if _fails_every_trial(job, trial):
            raise
        return str(error)
    except RunFailed as error:
        return str(error)
    except Exception as error:
        say(traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    if result and result.digests != job.digests:
        remove(folder)
        raise UserError(
            f"The data changed before trial {trial.number}, whose score would not be comparable. "
            "Restore the data and repeat the command, or choose another folder with --out."
        )
    return None


def _fails_every_trial(job: Job, trial: Trial) -> bool:
    """Whether the error has a cause other than the values drawn for this trial."""
    with muted():
        try:
            prepare(job.experiment.trial(trial.values))
        except UserError:
            try:
                prepare(job.experiment.trial(job.sound_values))
            except UserError:
                return True  # What passed when the search began no longer does: the data is gone.
            return False
    return not START_KEYS & job.experiment.space.keys()


def finish(job: Job, trial: Trial, error: str | None) -> None:
    result = RunFolder(trial_folder(job.out, trial.number)).result()
    fields = vars(result) if result else {}
    trial.outcome = {key: fields[key] for key in OUTCOME if fields.get(key) is not None}
    trial.worker, name = None, f"Trial {trial.number}/{job.max_trials}"
    if result and error is None:
        value = result.metrics[job.metric]
        trial.status, trial.score = result.status, job.sign * value
        say(f"{name} {trial.status} at step {result.steps:,}: best {job.metric} {value:.4f}")
    else:
        trial.status, trial.error = "failed", error
        say(f"{name} failed: {error}")


def tidy(job: Job) -> None:
    """Delete the weights that can no longer matter, and bring result.json up to date."""
    with holding(job.out) as ledger:
        finished = {trial.number for trial in ledger if trial.status != "running"}
        beaten = finished - contenders(job.experiment, ledger)
        _remove_from_trials(job.out, "checkpoints", finished)
        _remove_from_trials(job.out, "model", beaten)
        write_record(job.out / "result.json", result_so_far(job, ledger).to_json(), indent=None)


def _remove_from_trials(out: Path, name: str, numbers: set[int]) -> None:
    # This follows every trial, so it visits only the few that still have the folder.
    folders = set(map(str, numbers))
    for found in map(Path, glob.glob(f"*/{name}", root_dir=out / "trials")):
        if found.parent.name in folders:
            remove(out / "trials" / found)
