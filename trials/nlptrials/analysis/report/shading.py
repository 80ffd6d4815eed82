"""Weighs the words of the report's mistakes, with a model that has not trained on them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from nlptrials import console
from nlptrials.analysis.report.marks import shaded
from nlptrials.analysis.report.predictions import Mistake, Row
from nlptrials.data.examples import Schema, texts_of
from nlptrials.inference.explain import FEWEST_PASSES, explain
from nlptrials.inference.predictor import Predictor, open_predictor
from nlptrials.inference.torch_runner import TorchRunner
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import Probe
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result

TOKENS_TO_EXPLAIN = 2000  # For each mistake.
TOKENS_IN_ALL = 30_000


@dataclasses.dataclass(frozen=True)
class Shading:
    plan: Plan
    device: str

    def applied(
        self, mistakes: Sequence[Mistake], folder: RunFolder, result: Result
    ) -> tuple[list[Mistake], str]:
        """The shaded mistakes, and which model weighed them, if another one made them.

        The folds' models are gone, and the final one has learnt these rows' labels. A fold's
        probe has not, and is quickly fitted again.
        """
        is_out_of_fold = bool(result.folds) and not result.test_metrics
        if is_out_of_fold and self.plan.settings.probe and not result.search:
            found = _shaded(mistakes, self._probes(result))
            return found, "their fold's model before fine-tuning" if result.best_step else ""
        with console.muted():
            published = open_predictor(str(folder.model), self.device, self.plan.cache)
        found = _shaded(mistakes, lambda _: published)
        return found, "the final model, which has trained on these rows" if is_out_of_fold else ""

    def _probes(self, result: Result) -> Callable[[Row], Predictor]:
        plan, folds = self.plan, self.plan.corpus.folds
        assert folds and result.schema
        device, schema = choose_device(self.device), Schema.from_json(result.schema)
        with console.muted():
            probe = Probe(plan.source, plan.task, plan.settings, plan.corpus, plan.cache, device)
        head_of = functools.cache(lambda fold: probe.fit(folds.split(fold)[0]))

        def of_row(row: Row) -> Predictor:
            runner = TorchRunner(probe.model_with(head_of(row["fold"])))
            return Predictor(runner, plan.source.tokenizer, schema, plan.settings)

        return of_row


def _shaded(mistakes: Sequence[Mistake], model_of: Callable[[Row], Predictor]) -> list[Mistake]:
    """Long texts cost more, so only the first few of them are shaded."""
    found, spent = list(mistakes), 0
    with console.progress("Weighing words", len(mistakes), "mistakes") as progress:
        for place, mistake in enumerate(mistakes):
            if spent >= TOKENS_IN_ALL:
                break
            model, texts = model_of(mistake.row), texts_of(mistake.row)
            size = int(model.tokens(model.prepared([texts])).sizes[0])
            spent += max(TOKENS_TO_EXPLAIN, FEWEST_PASSES * size)
            with console.without_progress():
                weights = explain(model, texts, np.array(mistake.row["logits"]), TOKENS_TO_EXPLAIN)
            found[place] = dataclasses.replace(mistake, marked=shaded(texts, weights))
            progress.update()
    return found
