"""What is compared: the logits that each model gave the same rows."""

import dataclasses
from collections.abc import Sequence

from nlptrials.inference.evaluation import SeenRows
from nlptrials.tasks.held_out import Scored


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    metric: str
    seeds: Sequence[Scored]


@dataclasses.dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]  # The first is the reference.
    scored_on: str  # validation, test or data
    out_of_fold: bool = False
    caveats: Sequence[str] = ()
    seen: SeenRows | None = None  # Of a file.
