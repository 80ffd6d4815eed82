"""How a run in a folder ends, whether it trained or only fitted a probe."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from nlptrials import console
from nlptrials.analysis.outcome import Predict, add_extras, say_new_warnings, with_new_slices
from nlptrials.analysis.report import write_report
from nlptrials.analysis.report.shading import Shading
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result, Status
from nlptrials.training.history import History
from nlptrials.training.summary import summarise


@contextlib.contextmanager
def recording_failure(folder: RunFolder, plan: Plan) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError):  # The disk may be full.
            folder.prune_checkpoints()
            result = folder.result() or summarise(plan, History())
            if isinstance(error, KeyboardInterrupt):
                console.say(f"Stopped. The same command goes on from step {result.steps:,}.")
            folder.write_result(result.cut_short(error))
        raise


def finish(
    plan: Plan,
    folder: RunFolder,
    device: str,
    extras: bool,
    baselines: dict[str, Any] | None = None,
    predict: Predict | None = None,
) -> Result:
    """Mark the run as over. `extras` are the test score, the baselines and the report."""
    result = folder.result()
    assert result is not None
    if extras:
        result = add_extras(plan, folder, result, device, baselines, predict)
    status: Status = "stopped" if result.ended_by == "searcher" else "completed"
    result = folder.write_result(dataclasses.replace(result, status=status, error=None))
    say_new_warnings(plan, result)
    if extras:
        write_report(folder.path, Shading(plan, device))
    return result


def add_slices(plan: Plan, folder: RunFolder, result: Result, device: str) -> Result:
    """`data.slices` may be set after a run has finished."""
    sliced = with_new_slices(plan, folder, result)
    if sliced:
        result = folder.write_result(sliced)
        write_report(folder.path, Shading(plan, device))
    return result


def restore_report(folder: RunFolder) -> None:
    """A finished run may have been killed just before it wrote its report."""
    if not folder.report.exists():
        write_report(folder.path)
