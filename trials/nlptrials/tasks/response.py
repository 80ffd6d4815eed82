"""How a served task is asked, and how it answers, in the Hugging Face Inference API's terms."""

from typing import Any, ClassVar, Literal

import numpy as np
import scipy
from pydantic import BaseModel, PositiveInt

Prediction = dict[str, Any]
JsonSchema = dict[str, Any]

TEXT, NUMBER, INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
TRUNCATED = {"const": True, "description": "Present only if part of the text was not read."}


def object_of(fields: JsonSchema, **optional: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": fields | optional, "required": list(fields)}


def list_of(item: JsonSchema) -> JsonSchema:
    return {"type": "array", "items": item}


WORDS = list_of(object_of({"start": INTEGER, "end": INTEGER, "weight": NUMBER}))
OF_THE_ROW = ("accepted", "truncated", "words", "pair_words")


class Response(BaseModel):
    """A request's `parameters`, which shape each row's answer. This one sends the prediction."""

    explain: bool = False

    texts: ClassVar[tuple[str, str]] = ("text", "text_pair")  # A row's keys in a request.
    always_a_list: ClassVar[bool] = False  # Whether `POST /` answers one text as a batch of one.
    needs_logits: ClassVar[bool] = False

    @classmethod
    def answer_schema(cls) -> JsonSchema:
        """What `of` gives, for the OpenAPI document."""
        return {"properties": {"truncated": TRUNCATED}}

    def of(self, prediction: Prediction) -> Any:
        return prediction


class LabelScores(Response):
    """Each label and its score, the highest first. The first also has the row's own fields."""

    top_k: PositiveInt | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None

    always_a_list = needs_logits = True
    own_function: ClassVar[str] = "softmax"

    @classmethod
    def answer_schema(cls) -> JsonSchema:
        fields = {"label": TEXT, "score": NUMBER}
        flags: JsonSchema = {"accepted": {"type": "boolean"}, "truncated": TRUNCATED}
        return list_of(object_of(fields, **flags, words=WORDS, pair_words=WORDS))

    def own_scores(self, prediction: Prediction) -> dict[str, float]:
        return dict(prediction["probabilities"])

    def of(self, prediction: Prediction) -> list[dict[str, Any]]:
        scores = self.own_scores(prediction)
        if self.function_to_apply not in (None, self.own_function):
            scores = dict(zip(scores, self._applied(prediction["logits"]), strict=True))
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)[: self.top_k]
        first, *rest = ({"label": label, "score": scores[label]} for label in ranked)
        for field in OF_THE_ROW:
            if field in prediction:
                first[field] = prediction[field]
        return [first, *rest]

    def _applied(self, logits: list[float]) -> list[float]:
        if self.function_to_apply == "none":
            return logits
        softmax = self.function_to_apply == "softmax"
        function = scipy.special.softmax if softmax else scipy.special.expit
        return list(map(float, function(np.array(logits))))
