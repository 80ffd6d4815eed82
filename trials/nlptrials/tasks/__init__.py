"""A task turns a model's outputs into a loss, predictions and metrics."""

from nlptrials.data.examples import Schema
from nlptrials.tasks.base import Task, smaller_is_better
from nlptrials.tasks.classification import Classification
from nlptrials.tasks.multi_label import MultiLabel
from nlptrials.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multi_label": MultiLabel,
}
__all__ = ["TASKS", "Task", "smaller_is_better", "task_for"]


def task_for(schema: Schema) -> Task:
    return TASKS[schema.kind](schema)
