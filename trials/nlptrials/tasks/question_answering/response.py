"""What a server answers to a question."""

from typing import Any

from pydantic import PositiveInt

from nlptrials.tasks.response import (
    INTEGER,
    NUMBER,
    TEXT,
    TRUNCATED,
    JsonSchema,
    Prediction,
    Response,
    list_of,
    object_of,
)


class Answer(Response):
    """The best answer. A client that asks for several expects a list, and gets a list of one."""

    top_k: PositiveInt | None = None

    texts = ("question", "context")

    @classmethod
    def answer_schema(cls) -> JsonSchema:
        fields = {"answer": TEXT, "score": NUMBER, "start": INTEGER, "end": INTEGER}
        answer = object_of(fields, truncated=TRUNCATED)
        return {"anyOf": [answer, list_of(answer)]}

    def of(self, prediction: Prediction) -> Any:
        answer = {
            "answer": prediction["answer"],
            "score": prediction["probability"],
            "start": prediction["start"] or 0,  # The API places "no answer" at 0.
            "end": prediction["end"] or 0,
        }
        if "truncated" in prediction:
            answer["truncated"] = prediction["truncated"]
        return answer if self.top_k in (None, 1) else [answer]
