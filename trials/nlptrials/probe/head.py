"""Fits a linear layer to embeddings, by the task's own loss."""

import dataclasses

import torch
from torch import Tensor

from nlptrials.tasks.base import Array, Task

# On the squared weights, over the number of outputs, beside the sum of the rows' losses. Two
# classes need a strong penalty, and a hundred a weak one. For classes, this is scikit-learn's
# C = 0.4 * classes. The best C was 30 for sets of intents, and 1 to 10 for sets of few classes.
PENALTY = 1.25
BIAS_SHARE = 0.01  # Of that penalty. It keeps the bias of a label with no rows finite.
MOST_ITERATIONS = 200


@dataclasses.dataclass(frozen=True)
class LinearHead:
    weight: Tensor  # [outputs, width]
    bias: Tensor  # [outputs]
    scale: float = 1.0  # These two bring a regression's output to the size of its targets.
    shift: float = 0.0

    def logits(self, embeddings: Array) -> Array:
        outputs = torch.nn.functional.linear(torch.tensor(embeddings), self.weight, self.bias)
        return (outputs * self.scale + self.shift).numpy()


def fit_head(
    task: Task,
    embeddings: Array,
    targets: Array,
    start: LinearHead,
    label_weights: Array | None,
    penalty: float | None = None,
    bias_share: float = BIAS_SHARE,
    population: Tensor | None = None,
) -> LinearHead:
    """Minimise the task's loss, with a penalty on the distance from `start`.

    `population` are more embeddings, to centre and scale by where the fitted rows are too few.
    """
    strength = penalty or PENALTY / task.outputs
    features, gold = torch.tensor(embeddings), torch.tensor(targets)
    weights = None if label_weights is None else torch.tensor(label_weights)
    standing = features @ start.weight.T + start.bias
    # Encoders differ in how widely they spread their texts, and one penalty has to suit them all.
    population = features if population is None else population
    centre = population.mean(0)
    spread = float((population - centre).square().sum(1).mean().sqrt().clamp(min=1e-3))
    scaled = (features - centre) / spread
    weight_change = torch.zeros_like(start.weight).requires_grad_()
    bias_change = torch.zeros_like(start.bias).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weight_change, bias_change],
        max_iter=MOST_ITERATIONS,
        tolerance_change=1e-4,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = (standing + scaled @ weight_change.T + bias_change) * start.scale + start.shift
        loss = task.losses(logits, gold, weights).sum() / start.scale**2
        distance = weight_change.square().sum() + bias_share * bias_change.square().sum()
        total = loss + strength * distance
        total.backward()
        return total

    optimizer.step(objective)
    unscaled = weight_change.detach() / spread
    bias = start.bias + bias_change.detach() - unscaled @ centre
    return dataclasses.replace(start, weight=start.weight + unscaled, bias=bias)
