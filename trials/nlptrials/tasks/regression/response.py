"""What a server answers for a number."""

from nlptrials.tasks.response import LabelScores, Prediction


class Value(LabelScores):
    """The Inference API serves a regression as one label, whose score is the value."""

    own_function = "none"

    def own_scores(self, prediction: Prediction) -> dict[str, float]:
        return {"value": prediction["value"]}
