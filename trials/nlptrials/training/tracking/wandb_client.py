"""Every call of the Weights & Biases client. Its own process queues and retries what is logged."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import wandb

from nlptrials import console
from nlptrials.errors import first_line
from nlptrials.training.callbacks import Run
from nlptrials.training.tracking.tracker import sent_settings

# The terminal's lines may quote rows, and the rest tells who trained, and where.
PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


class WandbTracker:
    def __init__(self) -> None:
        self._open: dict[str, wandb.Run] = {}  # By our ids.
        self._has_failed = False

    def log(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        with self._attempt():
            if (theirs := self._run_of(run)) and metrics:
                theirs.log({**metrics, "step": step})

    def end(
        self,
        run: Run,
        step: int,
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
        status: str,
    ) -> None:
        with self._attempt():
            if theirs := self._run_of(run):
                theirs.summary.update({**metrics, **tags, "nlptrials.status": status})
                self._open.pop(run.id).finish(exit_code=int(status == "failed"))

    def close(self) -> None:
        """Those that are left were paused, or end in another process."""
        while self._open:
            with self._attempt():
                self._open.popitem()[1].finish()

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                console.warn(
                    f"Logging to Weights & Biases failed ({first_line(error)}). Training goes on. "
                    "Run `wandb login`, or set WANDB_MODE=offline."
                )
            self._has_failed = True

    def _run_of(self, run: Run) -> "wandb.Run | None":
        """None once a call has failed, as each new run would wait as long to fail."""
        if run.id not in self._open and not self._has_failed:
            self._open[run.id] = _start(run)
        return self._open.get(run.id)


def _start(run: Run) -> wandb.Run:
    whole, names = run, [run.name]
    while whole.parent:
        whole = whole.parent
        names.insert(0, whole.name)
    kind = "trial" if run.trial else "run"
    if run.fold:
        kind = "fold"
    theirs = wandb.init(
        project=os.environ.get("WANDB_PROJECT") or "nlptrials",
        dir=os.environ.get("WANDB_DIR") or run.out,
        id=hashlib.sha256(run.id.encode()).hexdigest()[:16],
        name=", ".join(names),
        group=f"{whole.name[:100]}-{whole.id[:8]}",
        job_type=kind,
        config=sent_settings(run),
        allow_val_change=True,
        resume="allow",
        reinit="create_new",  # Any run of the user's own stays open beside it.
        settings=wandb.Settings(**PRIVATE),
    )
    # The client's own step cannot go back, as a run does when it resumes from a checkpoint.
    theirs.define_metric("*", step_metric="step")
    return theirs
