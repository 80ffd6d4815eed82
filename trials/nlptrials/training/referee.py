"""What a trial asks of the search that it is a part of. Only the chief asks."""

from collections.abc import Mapping
from typing import Protocol


class Referee(Protocol):
    def goes_on(self, step: int, metrics: Mapping[str, float]) -> bool:
        """After each validation: whether the pruner lets it."""

    def can_win(self, metrics: Mapping[str, float]) -> bool:
        """Whether a model with these scores could still be kept."""

    def is_time_up(self, seconds_per_row: float = 0.0) -> bool:
        """Whether it has to pause. `seconds_per_row` is its own pace. Once so, it stays so."""
