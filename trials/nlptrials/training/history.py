"""What a trial has done so far. It is kept in checkpoints, as a container's files are lost."""

import dataclasses
from typing import Any

from nlptrials.config.searcher import beats


@dataclasses.dataclass
class History:
    """Plain Python values only, which `torch.load` reads with `weights_only` on."""

    losses: list[float] = dataclasses.field(default_factory=list)  # One for each step.
    validations: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # {step, metrics}
    best_step: int | None = None
    best_checkpoint: str | None = None
    ended_by: str | None = None  # length, patience, searcher or trial
    rows: int = 0
    step_seconds: float = 0.0  # Leaves out validations and checkpoints.
    seconds: float = 0.0

    @property
    def steps(self) -> int:
        return len(self.losses)

    @property
    def has_model(self) -> bool:
        """Whether there is anything to save: a step was taken, or a probe was validated."""
        return self.steps > 0 or self.best_step is not None

    def metrics_at(self, step: int | None) -> dict[str, float]:
        return next((v["metrics"] for v in reversed(self.validations) if v["step"] == step), {})

    def add_validation(self, metrics: dict[str, float], metric: str, probe: bool = False) -> None:
        """A tie keeps the earlier model. The one at step 0 counts only if it is a probe."""
        best = self.metrics_at(self.best_step).get(metric)
        if (self.steps or probe) and (best is None or beats(metric, metrics[metric], best)):
            self.best_step, self.best_checkpoint = self.steps, None
        self.validations.append({"step": self.steps, "metrics": metrics})

    def end(self, reason: str) -> None:
        """The first reason that is given stays."""
        self.ended_by = self.ended_by or reason

    def validations_since_best(self) -> int:
        return sum(v["step"] > (self.best_step or 0) for v in self.validations)
