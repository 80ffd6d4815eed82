"""What a server answers for tags."""

from typing import Any, Literal

from nlptrials.tasks.response import Prediction, Response


class Entities(Response):
    """Whole entities, found as `predict` finds them, whichever way of grouping is asked for."""

    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
    ignore_labels: list[str] | None = None

    def of(self, prediction: Prediction) -> list[dict[str, Any]]:
        return [
            {"entity_group": entity["label"], "word": entity["text"]}
            | {key: entity[key] for key in ("start", "end", "score")}
            for entity in prediction["entities"]
            if entity["label"] not in (self.ignore_labels or ())
        ]
