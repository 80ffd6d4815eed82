"""Trains one trial on a Slurm or Ray cluster. Its worker does all that a local run does."""

import functools
from pathlib import Path

from nlptrials import console
from nlptrials.analysis.report import write_report
from nlptrials.config.experiment import Experiment
from nlptrials.engines import local
from nlptrials.engines.base import Exit, start_missing, supervise
from nlptrials.engines.remote import Cluster, connect
from nlptrials.engines.storage import holders
from nlptrials.training.plan import prepare
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder


def train_on(cluster: Cluster, experiment: Experiment, out: Path) -> Result:
    folder, plan = RunFolder(out.resolve()), prepare(experiment)

    def done() -> bool:
        return (folder.result() or Result()).status == "completed"

    if holders(folder.path):  # A worker has the folder's lock.
        folder.refuse_changes(plan.experiment, plan.digests())
    else:
        with folder.claim(plan.experiment, plan.digests()):
            pass
    if done():
        local.train(experiment, out, device=cluster.own_device, slots=1)  # It restores lost files.
    else:
        with connect(cluster, folder.path, plan) as engine:
            work = functools.partial(
                local.train, experiment, folder.path, device=engine.device, slots=cluster.slots
            )
            if cluster.detach:
                start_missing(engine, 1, lambda _: work)
                return Result(name=experiment.document.get("name"), metric=plan.metric)
            supervise(engine, 1, lambda _: work, _warn, done)
    result = folder.result()
    assert result
    if not (folder.path / "report.html").exists():  # The worker was ended just before writing it.
        write_report(folder.path)
    return result


def _warn(_: int, ended: Exit) -> bool:
    console.warn(f"The worker {ended.death}.{ended.see_log()}")
    return False
