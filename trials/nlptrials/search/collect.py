"""Turns an experiment that ran on Determined, finished or not, into an ordinary run folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlptrials import console
from nlptrials.analysis.outcome import say_new_warnings
from nlptrials.analysis.report import write_report
from nlptrials.analysis.report.shading import Shading
from nlptrials.config.document import Document, Overrides, override
from nlptrials.config.experiment import MODEL_KEYS, Experiment, parse_experiment
from nlptrials.config.paths import resolve
from nlptrials.engines.experiments import ClusterExperiment, download, read_experiment
from nlptrials.errors import UserError
from nlptrials.files import remove
from nlptrials.inference.predictor import open_predictor
from nlptrials.io.outputs import Output
from nlptrials.recipe.plan import Plan, prepare
from nlptrials.recipe.resolve import CHOSEN_KEYS
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.identity import Identity, parse_stored, with_earlier_defaults
from nlptrials.runs.layout import trial_folder
from nlptrials.runs.predictions import write_predictions
from nlptrials.runs.result import Result
from nlptrials.runs.upgrade import FORMERLY_DEFAULTED, upgrade_experiment
from nlptrials.search.collected import ledger_entry, result_of
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.publish import publish_best, remove_spare_model
from nlptrials.search.standings import seed_summary, winner
from nlptrials.tasks.held_out import Scored
from nlptrials.training.determined.controller import saved_config, saved_digests
from nlptrials.training.publishing import publish_model
from nlptrials.training.summary import with_plan


def collect(
    number: int,
    out: Path,
    master: str | None = None,
    overrides: Overrides = (),
    plugins: Sequence[str] = (),
    device: str = "auto",
) -> Result:
    """`overrides` say where this machine has what the cluster had under a bind mount."""
    out = Output.new_folder(out, "collect").target
    found = read_experiment(number, master)
    document = override(_with_plugins(found.document, plugins), overrides)
    Output.new_folder(out, "collect")  # It may have been filled while the master answered.
    out.mkdir(parents=True, exist_ok=True)
    try:
        return _write(found, document, out, device)
    except BaseException:  # It is written in place, as best.yaml names the inputs in it.
        remove(out)
        raise


def _with_plugins(document: Document, plugins: Sequence[str]) -> Document:
    """A master's config never chooses code to import."""
    named = document["hyperparameters"].get("plugins")
    if named and not plugins:
        raise UserError(
            f"The experiment used the plug-ins {named}. Name your copies with --plugin."
        )
    return override(document, {"hyperparameters.plugins": list(plugins) or None})


def _write(found: ClusterExperiment, document: Document, out: Path, device: str) -> Result:
    experiment = parse_experiment(document, one_trial=True)
    job = Job(experiment, out, experiment.searcher.metric_name, "random", device, None, {}, {})
    results = [result_of(job, trial) for trial in found.trials]
    ledger = [
        ledger_entry(job, number, trial, result)
        for number, (trial, result) in enumerate(zip(found.trials, results, strict=True), 1)
    ]
    if (best := winner(experiment, ledger)) is None:
        errors = [f" One failed: {trial.error}" for trial in ledger if trial.error]
        raise UserError(
            f"No trial has a score, so there is nothing to collect.{''.join(errors[:1])}"
        )
    for trial, result in zip(ledger, results, strict=True):
        trial_folder(out, trial.number).mkdir(parents=True)
        RunFolder(trial_folder(out, trial.number)).write_result(result)

    # `compare` needs the predictions of each of the winner's seeds.
    seeds = (seed_summary(best, ledger) or {}).get("trials", ())
    plans = []
    for trial in (best, *(ledger[number - 1] for number in seeds if number != best.number)):
        checkpoint = _download_best(job, found, trial, results[trial.number - 1])
        if trial is best:
            job = replace(job, experiment=_beside_inputs(document, checkpoint, out))
        trial.values = _resolved(trial.values, out)
        plans.append(_plan(job.experiment.trial(trial.values), checkpoint))
        _unpack(job, plans[-1], checkpoint, keep_model=trial is best)

    plan = plans[0]
    RunFolder(out).mark_collected(replace(job.experiment, data=plan.experiment.data))
    result = publish_best(job, ledger, plan)
    if found.state != "COMPLETED":
        warning = f"The experiment is {found.state.lower()}, so this is its best model so far."
        result = replace(result, status="interrupted", warnings=[*result.warnings, warning])
    result = RunFolder(out).write_result(result)
    remove_spare_model(job, result)
    if not job.searching:
        remove(out / layout.TRIALS)
    say_new_warnings(plan, result)
    write_report(out, Shading(plan, job.device))
    return result


def _download_best(job: Job, found: ClusterExperiment, trial: Trial, result: Result) -> Path:
    theirs = found.trials[trial.number - 1]
    if result.best_step not in theirs.checkpoints:
        raise UserError(
            f"Determined's trial {theirs.id} has no checkpoint of its best step, "
            f"{result.best_step}. If it is running, try again in a moment. If the master deleted "
            "it, the experiment needed checkpoint_storage.save_trial_best: 1."
        )
    console.say(f"Downloading the best checkpoint of Determined's trial {theirs.id}.")
    folder = trial_folder(job.out, trial.number) / "checkpoint"
    download(theirs.checkpoints[result.best_step], folder)
    return folder


def _beside_inputs(document: Document, checkpoint: Path, out: Path) -> Experiment:
    """Keep what was uploaded with the experiment, and have its relative paths lead there."""
    if (context := checkpoint / "code").is_dir():
        remove(context / "nlptrials")
        context.rename(out / "context")
    return parse_experiment(document, out / "context", one_trial=True)


def _resolved(values: Document, out: Path) -> Document:
    return {k: resolve(v, out / "context") if k in MODEL_KEYS else v for k, v in values.items()}


def _plan(experiment: Experiment, checkpoint: Path) -> Plan:
    """With the defaults that the trial had, which may be those of an earlier release."""
    saved = saved_config(checkpoint)
    if "folds" not in saved["data"]:  # Today's trials write that they have none.
        saved = upgrade_experiment(saved)
    chosen = [key for key in FORMERLY_DEFAULTED if key.startswith("data.") and key != "data.folds"]
    chosen += [f"hyperparameters.{key}" for key in CHOSEN_KEYS]
    stored = Identity(parse_stored(saved, experiment), {}, tuple(chosen))
    try:
        return prepare(with_earlier_defaults(experiment, stored), one_model=True)
    except UserError as error:
        raise UserError(
            f"{error}\ncollect reads the experiment's data and starting model on this machine. "
            "Say where they are, as in data.train=PATH."
        ) from error


def _unpack(job: Job, plan: Plan, checkpoint: Path, keep_model: bool) -> None:
    """Give a trial's folder its predictions, once the rows here have proved to be its own."""
    folder, rows = RunFolder(checkpoint.parent), plan.corpus.validation
    theirs, ours = saved_digests(checkpoint), plan.corpus.digests()
    if changed := [name for name in ours if theirs.get(name) != ours[name]]:
        raise UserError(
            f"The data here is not what the experiment trained on: `{changed[0]}` differs. "
            "Name the same files, as in data.train=PATH."
        )
    predictor = open_predictor(str(checkpoint / layout.MODEL), job.device, plan.cache)
    scored = Scored(predictor.task, predictor.logits(rows), rows)
    write_predictions(folder.predictions, scored, plan.truncated(rows))
    result = folder.result()
    assert result
    folder.write_result(with_plan(result, plan))
    if keep_model:
        publish_model(checkpoint, folder, plan)
    remove(checkpoint)
