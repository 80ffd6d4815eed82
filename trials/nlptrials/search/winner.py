"""Makes the best trial the search's own result: its model, its test score and best.yaml."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from nlptrials.analysis.outcome import add_extras
from nlptrials.config.document import dump_document
from nlptrials.console import muted
from nlptrials.errors import RunFailed
from nlptrials.files import replacing, write_text
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.record import progress_record
from nlptrials.search.standings import winner
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.saved import trial_folder


def publish_best(job: Job, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the finished result. After a kill, it can be called again."""
    best = winner(job.experiment, trials)
    if best is None:
        raise RunFailed(f"All {len(trials)} trials failed. The first: {trials[0].error}")
    folder, result = trial_folder(job.out, best.number), progress_record(job, trials)
    with muted():
        plan = prepare(job.experiment.trial(best.values))
    if (folder / "model").exists():
        (folder / "model").rename(job.out / "model")
    with replacing(job.out / "predictions.jsonl") as draft:
        shutil.copyfile(folder / "predictions.jsonl", draft)
    heading = f"# Repeats trial {best.number}, the best of this search: nlptrials run best.yaml\n"
    write_text(job.out / "best.yaml", heading + dump_document(_alone(plan, result["steps"])))
    result = add_extras(plan, job.out, result, job.device)
    if failed := sum(trial.status == "failed" for trial in trials):
        result["warnings"].append(f"{failed} of {len(trials)} trials failed; the report says why.")
    return result | {"status": "completed"}


def _alone(plan: Plan, steps: int) -> Mapping[str, Any]:
    """The trial as a single run, with the length and validations that its searcher gave it."""
    document, schedule = plan.experiment.filled(), plan.schedule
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
