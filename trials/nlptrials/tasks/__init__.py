"""A task turns a model's outputs into a loss, predictions and metrics.

Each task is a folder. Only a loss needs torch, and imports it, so `init` and exports start quickly.
"""

from nlptrials import plugins
from nlptrials.config.searcher import smaller_is_better
from nlptrials.data.examples import Schema
from nlptrials.tasks.base import Task
from nlptrials.tasks.classification.task import Classification
from nlptrials.tasks.metric_functions import with_functions
from nlptrials.tasks.multi_label.task import MultiLabel
from nlptrials.tasks.question_answering.task import QuestionAnswering
from nlptrials.tasks.regression.task import Regression
from nlptrials.tasks.token_classification.task import TokenClassification

TASKS: dict[str, type[Task]] = {task.name: task for task in plugins.built_in("task")}
__all__ = [
    "TASKS",
    "Classification",
    "MultiLabel",
    "QuestionAnswering",
    "Regression",
    "Task",
    "TokenClassification",
    "smaller_is_better",
    "task_for",
]


def task_class(kind: str) -> type[Task]:
    found: type[Task] = plugins.find("task", kind)
    return found


def task_for(schema: Schema) -> Task:
    kind = task_class(schema.kind)
    return (with_functions(kind) if plugins.functions else kind)(schema)
