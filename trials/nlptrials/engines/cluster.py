"""The entrypoint of a trial on a Determined cluster."""

import contextlib
import dataclasses
import sys

import determined
from determined import core

from nlptrials import console
from nlptrials.analysis.outcome import score_test
from nlptrials.config.cluster import FATAL
from nlptrials.errors import Diverged, UserError
from nlptrials.inference.predictor import open_predictor
from nlptrials.io.download import DownloadFailed
from nlptrials.models.devices import choose_device
from nlptrials.recipe.plan import prepare
from nlptrials.runs.result import Result, Status
from nlptrials.training.callbacks import Events
from nlptrials.training.determined.contexts import cluster_trial
from nlptrials.training.determined.master import MasterPruner
from nlptrials.training.determined.ranks import joined
from nlptrials.training.loop import fit
from nlptrials.training.summary import summarise


def run_trial() -> None:
    """Train, and mark an error that a restart would only repeat, for the master's log policy."""
    try:
        _train()
    except (UserError, Diverged) as error:
        if isinstance(error, DownloadFailed) or isinstance(error.__cause__, OSError):
            raise  # The network or the storage may be back by the next start.
        print(f"{FATAL}{error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)


def _train() -> None:
    info = determined.get_cluster_info()
    assert info is not None
    experiment, done = cluster_trial(info)
    plan = prepare(experiment, one_model=True)
    plan.corpus.say_remarks()
    plan.say_remarks()
    device = choose_device("auto" if info.gpu_uuids else "cpu")
    if info.gpu_uuids and device.type != "cuda":
        console.warn("The trial has GPUs that torch cannot use. Check the image's CUDA version.")
    with (
        joined(device) as ranks,
        core.init(distributed=ranks, tensorboard_mode=core.TensorboardMode.MANUAL) as session,
        contextlib.ExitStack() as held,
    ):
        result = Result(status="failed", metric=plan.metric)  # Unless training returns.
        run_id = f"{info.cluster_id}-{info.trial.trial_id}"
        events = Events.of(plan.experiment, run_id, None, plan.metric)
        if ranks.rank == 0:
            held.enter_context(events.whole_run(lambda: result))
        pruner = MasterPruner(session) if experiment.searcher.brackets() else None
        history = fit(
            plan, session, device, info.latest_checkpoint, done, pruner=pruner, events=events
        )
        statuses: dict[str | None, Status] = {None: "interrupted", "searcher": "stopped"}
        status = statuses.get(history.ended_by, "completed")
        result = dataclasses.replace(summarise(plan, history), status=status)
        if ranks.rank == 0 and history.ended_by and history.best_checkpoint:
            console.say(f"The best model is in checkpoint {history.best_checkpoint}.")
            # In a search, a test score for every trial would invite choosing by it.
            if plan.corpus.test is not None and not plan.experiment.searcher.is_search:
                mode = core.DownloadMode.NoSharedDownload
                with session.checkpoint.restore_path(history.best_checkpoint, mode) as folder:
                    predictor = open_predictor(str(folder), device.type, plan.cache)
                    metrics, _ = score_test(plan.corpus, predictor.task, predictor.logits)
                session.train.report_metrics("test", history.steps, metrics)
                result = dataclasses.replace(result, test_metrics=metrics)
