"""Predictions as a pandas DataFrame."""

from typing import Any

from nlptrials.errors import UserError
from nlptrials.tasks.base import Prediction


def as_frame(predictions: list[Prediction], texts: Any) -> Any:
    """A column for each field, such as `label` and `probabilities.billing`."""
    try:
        import pandas
    except ImportError:
        raise UserError("A DataFrame needs pandas. Install it with: pip install pandas") from None
    frame = pandas.json_normalize(predictions)
    frame["truncated"] = ["truncated" in prediction for prediction in predictions]
    if isinstance(texts, pandas.Series | pandas.DataFrame):
        frame.index = texts.index
    return frame
