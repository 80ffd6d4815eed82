"""What a server answers for several labels."""

from typing import Any

from nlptrials.tasks.response import JsonSchema, LabelScores, Prediction


class ChosenLabels(LabelScores):
    """Each label has a threshold of its own, so a score alone does not say if it was chosen."""

    own_function = "sigmoid"

    @classmethod
    def answer_schema(cls) -> JsonSchema:
        schema = super().answer_schema()
        schema["items"]["properties"]["chosen"] = {"type": "boolean"}
        return schema

    def of(self, prediction: Prediction) -> list[dict[str, Any]]:
        chosen = set(prediction["labels"])
        return [each | {"chosen": each["label"] in chosen} for each in super().of(prediction)]
