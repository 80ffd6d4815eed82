"""Fits a sentence encoder's output layer on the frozen embeddings of the training rows."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nlptrials import console
from nlptrials.data.batching import scoring_batches
from nlptrials.data.examples import Examples, Ints
from nlptrials.data.tokens import cached_tokens
from nlptrials.models.devices import reusing_memory, scoring_budget
from nlptrials.models.folder import digest_of, find_model
from nlptrials.models.kernels import fastest_kernel
from nlptrials.models.pooled import PooledModel
from nlptrials.models.start import starting_model
from nlptrials.tasks.base import Array
from nlptrials.tasks.outputs import in_row_order
from nlptrials.training.plan import Plan

# On the squared weights, over the number of outputs, beside the sum of the rows' losses. Two
# classes need a strong penalty, and a hundred a weak one: docs/few-labels.md has the figures.
PENALTY = 1.25
BIAS_SHARE = 0.01  # Of that penalty. It keeps the bias of a label with no rows finite.
MOST_ITERATIONS = 200


class Probe:
    """A plan's starting model, and the embeddings that it gives the training rows."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        train = plan.corpus.train
        model = starting_model(plan.source, plan.task, plan.settings, train.gold)
        assert isinstance(model, PooledModel)
        self.plan, self.model = plan, model.to(device)
        if device.type == "cpu" and model.has_kernel_choice:
            model.kernel = fastest_kernel(plan.cache)
        self._weights_digest = digest_of(find_model(plan.source.name, plan.cache))
        self.features, self.targets = self.embed(train), self._targets(train)
        self._names = _label_names(plan)

    def embed(self, examples: Examples) -> Array:
        """[rows, width], from the cache if this model has embedded these texts before."""
        plan, model = self.plan, self.model

        @torch.inference_mode()
        def build(folder: Path) -> None:
            tokens, found = cached_tokens(examples, plan.encoder, plan.cache), []
            batches = scoring_batches(tokens.sizes, scoring_budget(model.device))
            model.eval()
            with reusing_memory(), console.progress("Embedding", len(tokens), "rows") as progress:
                for rows in batches:
                    found.append(model.embeddings(tokens.batch(rows)))
                    progress.update(len(rows))
            np.save(folder / "embeddings.npy", in_row_order(batches, found))

        compute = (model.device.type, model.kernel, plan.settings.remove_padding)
        key = f"{self._weights_digest} {compute} {plan.encoder.digest} {examples.text_digest}"
        file = plan.cache.entry("embeddings", key, build) / "embeddings.npy"
        embeddings: Array = np.load(file, allow_pickle=False)
        return embeddings

    def _targets(self, examples: Examples) -> Array:
        tokens = cached_tokens(examples, self.plan.encoder, self.plan.cache)
        return self.plan.task.batch_targets(examples.gold, tokens.batch(np.arange(len(examples))))

    def fit(self, rows: Ints | None = None) -> tuple[Tensor, Tensor]:
        """The output layer's weight and bias, from these training rows or from all."""
        chosen = slice(None) if rows is None else rows
        features, targets = self.features[chosen], self.targets[chosen]
        if self._names is not None:
            features = np.concatenate([features, self.embed(self._names)])
            targets = np.concatenate([targets, self._targets(self._names)])
        return _fit(self.plan, self.model, torch.tensor(features), torch.tensor(targets))

    def logits(self, features: Array, head: tuple[Tensor, Tensor]) -> Array:
        outputs = torch.nn.functional.linear(torch.tensor(features), *head)
        return (outputs * self.model.scale + self.model.shift).numpy()

    def held_out_logits(self, train: Ints, held_out: Ints) -> Array:
        """The logits of some training rows, from a probe that is fitted on others."""
        return self.logits(self.features[held_out], self.fit(train))

    def test_metrics(self) -> dict[str, float]:
        """Its scores on the test rows. Any temperature or threshold comes from held-out rows."""
        corpus, head = self.plan.corpus, self.fit()
        assert corpus.test is not None
        if folds := corpus.folds:
            splits = [folds.split(number) for number in folds.numbers]
            logits = np.concatenate([self.held_out_logits(*split) for split in splits])
            rows = corpus.train.take(np.concatenate([held_out for _, held_out in splits]))
        else:
            logits, rows = self.logits(self.embed(corpus.validation), head), corpus.validation
        task, _ = self.plan.task.held_out(self.plan.settings, logits, rows)
        tested = task.calibrated(self.logits(self.embed(corpus.test), head))
        return task.metrics(tested, corpus.test.gold)

    def fitted_model(self) -> PooledModel:
        weight, bias = self.fit()
        self.model.output.load_state_dict({"weight": weight, "bias": bias})
        return self.model


def _label_names(plan: Plan) -> Examples | None:
    """One more row for each label, whose text is its name."""
    if not plan.settings.names_as_rows:
        return None
    labels = list(plan.corpus.schema.labels)
    words = [re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label) for label in labels]
    several = plan.corpus.train.gold.ndim == 2
    targets = np.eye(len(labels), dtype=bool) if several else np.arange(len(labels))
    return Examples(Examples.of(words).texts, targets)


def _fit(
    plan: Plan, model: PooledModel, features: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Minimise the task's loss, with a penalty on the distance from the head as it stands."""
    weight, bias = model.output.weight.detach().cpu(), model.output.bias.detach().cpu()
    standing = features @ weight.T + bias
    # Encoders differ in how widely they spread their texts, and one penalty has to suit them all.
    centre = features.mean(0)
    spread = float((features - centre).square().sum(1).mean().sqrt().clamp(min=1e-3))
    scaled = (features - centre) / spread
    change, shift = (
        torch.zeros_like(weight).requires_grad_(),
        torch.zeros_like(bias).requires_grad_(),
    )
    label_weights = None if plan.label_weights is None else torch.tensor(plan.label_weights)
    optimizer = torch.optim.LBFGS(
        [change, shift],
        max_iter=MOST_ITERATIONS,
        tolerance_change=1e-4,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = (standing + scaled @ change.T + shift) * model.scale + model.shift
        loss = plan.task.losses(logits, targets, label_weights).sum() / model.scale**2
        distance = change.square().sum() + BIAS_SHARE * shift.square().sum()
        total = loss + PENALTY / plan.task.outputs * distance
        total.backward()
        return total

    optimizer.step(objective)
    unscaled = change.detach() / spread
    return weight + unscaled, bias + shift.detach() - unscaled @ centre
