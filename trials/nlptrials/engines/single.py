"""Trains one trial on a Slurm or Ray cluster. Its worker does all that a local run does."""

import functools
from collections.abc import Callable
from pathlib import Path

from nlptrials import console
from nlptrials.engines import local
from nlptrials.engines.base import Exit, start_missing, supervise
from nlptrials.engines.lifecycle import restore_report
from nlptrials.engines.remote import Cluster, connect
from nlptrials.engines.storage import holders
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result


def train_on(cluster: Cluster, plan: Plan, out: Path) -> Result:
    folder = RunFolder(out.resolve())

    def done() -> bool:
        return (folder.result() or Result()).status == "completed"

    if holders(folder.path):  # A worker has the folder's lock.
        folder.refuse_changes(plan.identity())
    else:
        with folder.claim(plan.identity()):
            pass
    if done():
        local.train(plan, out, device=cluster.own_device, slots=1)  # It restores lost files.
    else:
        with connect(cluster, folder.path, plan) as engine:
            work = functools.partial(_train, plan.again, folder.path, engine.device, cluster.slots)
            if cluster.detach:
                start_missing(engine, 1, lambda _: work)
                return Result(name=plan.experiment.document.get("name"), metric=plan.metric)
            supervise(engine, 1, lambda _: work, _warn, done)
    result = folder.result()
    assert result
    restore_report(folder)
    return result


def _train(make_plan: Callable[[], Plan], out: Path, device: str, slots: int) -> None:
    local.train(make_plan(), out, device=device, slots=slots)


def _warn(_: int, ended: Exit) -> bool:
    console.warn(f"The worker {ended.death}.{ended.see_log()}")
    return False
