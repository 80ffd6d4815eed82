"""The metric that picks the best model."""

from nlptrials.config.searcher import Searcher
from nlptrials.data.examples import Corpus
from nlptrials.errors import UserError
from nlptrials.tasks import Task


def choose_metric(searcher: Searcher, corpus: Corpus, task: Task) -> str:
    if searcher.metric is None:
        return corpus.metric if corpus.metric in task.metric_names else task.metric_names[0]
    metric = searcher.metric_name
    suffixes = ["", *(f"_{name}" for name in corpus.also_validation)]
    known = [name + suffix for suffix in suffixes for name in task.metric_names]
    if metric not in known:
        raise UserError(
            f"searcher.metric is {metric}, which this {corpus.schema.kind} task does not report. "
            f"Choose from: {', '.join(known)}; or set it to null, for the task's own."
        )
    searcher.check_direction()
    return metric
