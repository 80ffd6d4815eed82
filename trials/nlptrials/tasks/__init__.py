"""A task turns a model's outputs into a loss, predictions and metrics."""

from nlptrials import plugins
from nlptrials.config.searcher import smaller_is_better
from nlptrials.data.examples import Schema
from nlptrials.tasks.base import Task
from nlptrials.tasks.classification.task import Classification
from nlptrials.tasks.multi_label.task import MultiLabel
from nlptrials.tasks.question_answering.task import QuestionAnswering
from nlptrials.tasks.regression.task import Regression

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, Regression, MultiLabel, QuestionAnswering)
}
__all__ = [
    "TASKS",
    "Classification",
    "MultiLabel",
    "QuestionAnswering",
    "Regression",
    "Task",
    "smaller_is_better",
    "task_for",
]


def task_for(schema: Schema) -> Task:
    task: type[Task] = TASKS.get(schema.kind) or plugins.find("task", schema.kind)
    return task(schema)
