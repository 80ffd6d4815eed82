"""What a server answers for tags."""

from typing import Annotated, Any, Literal

from pydantic import Field

from nlptrials.tasks.response import (
    INTEGER,
    NUMBER,
    TEXT,
    JsonSchema,
    Prediction,
    Response,
    list_of,
    object_of,
)

_Labels = Annotated[list[str], Field(max_length=1000, fail_fast=True)]


class Entities(Response):
    """Whole entities, found as `predict` finds them, whichever way of grouping is asked for."""

    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
    ignore_labels: _Labels | None = None

    @classmethod
    def answer_schema(cls) -> JsonSchema:
        place = {"start": INTEGER, "end": INTEGER}
        return list_of(object_of({"entity_group": TEXT, "word": TEXT, **place, "score": NUMBER}))

    def of(self, prediction: Prediction) -> list[dict[str, Any]]:
        """A tagger reads every word or refuses the text, so nothing is ever `truncated`."""
        ignored = set(self.ignore_labels or ())
        return [
            {"entity_group": entity["label"], "word": entity["text"]}
            | {key: entity[key] for key in ("start", "end", "score")}
            for entity in prediction["entities"]
            if entity["label"] not in ignored
        ]
