"""The metric that picks the best model."""

from collections.abc import Mapping

from nlptrials.config.searcher import Searcher
from nlptrials.data.examples import Corpus
from nlptrials.errors import UserError
from nlptrials.tasks import Task, smaller_is_better

ALIASES: Mapping[str, str] = {"acc": "accuracy"}  # From bert_glue_pytorch.


def choose_metric(searcher: Searcher, corpus: Corpus, task: Task) -> str:
    if searcher.metric is None:
        return corpus.metric if corpus.metric in task.metric_names else task.metric_names[0]
    metric = ALIASES.get(searcher.metric, searcher.metric)
    suffixes = ["", *(f"_{name}" for name in corpus.also_validation)]
    known = [name + suffix for suffix in suffixes for name in task.metric_names]
    if metric not in known:
        raise UserError(
            f"searcher.metric is {metric}, which this {corpus.schema.kind} task does not report. "
            f"Choose from: {', '.join(known)}; or set it to null, for the task's own."
        )
    check_direction(searcher)
    return metric


def check_direction(searcher: Searcher) -> None:
    wanted = smaller_is_better(str(searcher.metric))
    if searcher.smaller_is_better != wanted:
        raise UserError(
            f"searcher.metric is {searcher.metric}, where {'lower' if wanted else 'higher'} is "
            f"better, but searcher.smaller_is_better is "
            f"{'false' if wanted else 'true, its default'}: the worst model would be kept. "
            f"Set searcher.smaller_is_better: {str(wanted).lower()}."
        )


def with_metric(searcher: Searcher, metric: str) -> Searcher:
    """Fill in the metric, if the user named none."""
    chosen = {"metric": metric, "smaller_is_better": smaller_is_better(metric)}
    return searcher if searcher.metric else searcher.model_copy(update=chosen)
