"""What a server answers to a question."""

from typing import Any

from pydantic import PositiveInt

from nlptrials.tasks.response import Prediction, Response


class Answer(Response):
    """The best answer. A client that asks for several expects a list, and gets a list of one."""

    top_k: PositiveInt | None = None

    texts = ("question", "context")

    def of(self, prediction: Prediction) -> Any:
        answer = {
            "answer": prediction["answer"],
            "score": prediction["probability"],
            "start": prediction["start"] or 0,  # The API places "no answer" at 0.
            "end": prediction["end"] or 0,
        }
        return answer if self.top_k in (None, 1) else [answer]
