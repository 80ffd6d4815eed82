"""The entrypoint of a trial on a Determined cluster."""

import determined
from determined import core, pytorch

from nlptrials import console
from nlptrials.analysis.outcome import score_test
from nlptrials.inference.predictor import open_predictor
from nlptrials.models.devices import choose_device
from nlptrials.training.determined.harness import assignment
from nlptrials.training.fit import fit
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.ranks import joined


class _Uploader(pytorch.PyTorchCallback):
    def __init__(self, session: core.Context) -> None:
        self.session = session

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self.session.train.upload_tensorboard_files()


def run_trial() -> None:
    info = determined.get_cluster_info()
    assert info is not None
    experiment, done = assignment(info)
    plan = prepare(experiment)
    plan.corpus.say_remarks()
    device = choose_device("auto" if info.gpu_uuids else "cpu")
    if info.gpu_uuids and device.type != "cuda":
        console.warn("The trial has GPUs that torch cannot use. Check the image's CUDA version.")
    with (
        joined(device) as ranks,
        core.init(distributed=ranks, tensorboard_mode=core.TensorboardMode.MANUAL) as session,
    ):
        trial = fit(
            plan, session, device, info.latest_checkpoint, done, lambda _: _Uploader(session)
        )
        history = trial.supervisor.history
        if ranks.rank == 0 and history.ended_by and history.best_checkpoint:
            console.say(f"The best model is in checkpoint {history.best_checkpoint}.")
            # In a search, a test score for every trial would invite choosing by it.
            if plan.corpus.test is not None and plan.experiment.searcher.name == "single":
                metrics = _test_metrics(plan, session, history.best_checkpoint, device.type)
                session.train.report_metrics("test", history.steps, metrics)


def _test_metrics(plan: Plan, session: core.Context, best: str, device: str) -> dict[str, float]:
    with session.checkpoint.restore_path(best, core.DownloadMode.NoSharedDownload) as folder:
        return score_test(plan.corpus, open_predictor(str(folder), device, plan.cache))[0]
