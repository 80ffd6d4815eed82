"""The entrypoint of a trial on a Determined cluster."""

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
from nlptrials.training.determined.contexts import cluster_trial
from nlptrials.training.determined.master import MasterPruner
from nlptrials.training.determined.ranks import joined
from nlptrials.training.loop import fit
from nlptrials.training.plan import prepare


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
    plan = prepare(experiment)
    plan.corpus.say_remarks()
    device = choose_device("auto" if info.gpu_uuids else "cpu")
    if info.gpu_uuids and device.type != "cuda":
        console.warn("The trial has GPUs that torch cannot use. Check the image's CUDA version.")
    with (
        joined(device) as ranks,
        core.init(distributed=ranks, tensorboard_mode=core.TensorboardMode.MANUAL) as session,
    ):
        pruner = MasterPruner(session) if experiment.searcher.brackets() else None
        trial = fit(plan, session, device, info.latest_checkpoint, done, pruner=pruner)
        history = trial.supervisor.history
        if ranks.rank == 0 and history.ended_by and history.best_checkpoint:
            console.say(f"The best model is in checkpoint {history.best_checkpoint}.")
            # In a search, a test score for every trial would invite choosing by it.
            if plan.corpus.test is not None and plan.experiment.searcher.name == "single":
                mode = core.DownloadMode.NoSharedDownload
                with session.checkpoint.restore_path(history.best_checkpoint, mode) as folder:
                    predictor = open_predictor(str(folder), device.type, plan.cache)
                    metrics, _ = score_test(plan.corpus, predictor)
                session.train.report_metrics("test", history.steps, metrics)
