"""What a server answers for several labels."""

from typing import Any

from nlptrials.tasks.response import LabelScores, Prediction


class ChosenLabels(LabelScores):
    """Each label has a threshold of its own, so a score alone does not say if it was chosen."""

    own_function = "sigmoid"

    def of(self, prediction: Prediction) -> list[dict[str, Any]]:
        chosen = set(prediction["labels"])
        return [each | {"chosen": each["label"] in chosen} for each in super().of(prediction)]
