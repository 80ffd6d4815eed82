"""Replays a step as CUDA graphs: the encoder's two passes for each shape, and one update.

The head and the loss run eagerly between the passes, on the real rows alone, so a task or a
plug-in needs no fixed shapes and may run any Python. A graph's first step is eager, as its warm-up.
Its second captures it, and compares a replay with the eager result before it is trusted.

The largest shape is captured first, as the others can use its memory and it cannot use theirs.
"""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nlptrials.data.examples import Ints
from nlptrials.models import cuda
from nlptrials.models.devices import autocast, to_device
from nlptrials.models.packed import Encode

MOST_GRAPHS = 32  # Further shapes run eagerly.
TOLERANCE = 0.02  # In half precision, the order of atomic sums alone moves gradients by nearly 1%.


class Mismatch(Exception):
    """A fast path gave another result than the plain one."""


def require_close(what: str, found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    gaps = [(one - other).float().norm() for one, other in zip(found, expected, strict=True)]
    gap, size = torch.stack(gaps).norm(), torch.stack([e.float().norm() for e in expected]).norm()
    if not gap <= TOLERANCE * size:
        raise Mismatch(f"{what} differ from the eager ones by {gap / size:.1%}")


@dataclasses.dataclass(frozen=True)
class _Passes:
    forward: Callable[[], None]
    backward: Callable[[], None]
    outputs: Tensor
    output_gradient: Tensor
    weights: list[Tensor]  # Those that `backward` gives a gradient.


class GraphedEncoder:
    def __init__(
        self,
        weights: list[Tensor],
        precision: str,
        reseed: Callable[[], None],
        largest: Sequence[Ints] = (),
    ) -> None:
        """`largest` are two different packed batches of the run's largest shape."""
        self.weights, self.precision, self.reseed = weights, precision, reseed
        self._largest = largest
        self.pool, self.device = cuda.GraphPool(), weights[0].device
        self.gradients = {weight: torch.zeros_like(weight) for weight in weights}  # Of all shapes.
        self.inputs: dict[int, Tensor] = {}
        self.passes: dict[int, _Passes] = {}
        self._replayed: tuple[_Passes, Tensor] | None = None

    def forward(self, encode: Encode, packed: Ints) -> Tensor:
        largest, self._largest = self._largest, ()
        for batch in largest:  # One warms up, and the other captures. Neither is trained on.
            self.forward(encode, batch)
            self._replayed = None
        if largest:
            self.reseed()
        shape, arrived = len(packed), to_device(packed, self.device)
        if shape not in self.inputs:
            if len(self.inputs) < MOST_GRAPHS:
                self.inputs[shape] = arrived
            return encode(arrived)
        if shape not in self.passes:
            with torch.autocast(self.device.type, enabled=False):  # As backward always runs.
                self.passes[shape] = self._capture(encode, self.inputs[shape], arrived)
            self.reseed()
        passes = self.passes[shape]
        self.inputs[shape].copy_(arrived)
        passes.forward()
        outputs = passes.outputs.detach().requires_grad_()
        self._replayed = passes, outputs
        return outputs.view_as(outputs)  # Autocast would cache the cast of a leaf.

    def backward(self) -> None:
        """Carry on from where the loss's own backward pass stopped, if the forward was replayed."""
        if self._replayed is None:
            return
        (passes, outputs), self._replayed = self._replayed, None
        assert outputs.grad is not None
        passes.output_gradient.copy_(outputs.grad)
        passes.backward()
        for weight in passes.weights:
            weight.grad = self.gradients[weight]

    def release(self) -> None:
        self.passes.clear()
        self._replayed = None
        self.pool.release()

    def _capture(self, encode: Encode, inputs: Tensor, arrived: Tensor) -> _Passes:
        """`inputs` still holds the warm-up's batch, so a graph that ignores its input is caught."""
        # The warm-up's casts may be cached still. Their autograd nodes are of the default stream.
        torch.clear_autocast_cache()

        def run(packed: Tensor) -> Tensor:
            with autocast(self.device, self.precision, cache=False):
                return encode(packed)

        self.reseed()
        expected = run(arrived)
        gradient = torch.randn_like(expected)
        every = torch.autograd.grad(expected, self.weights, gradient, allow_unused=True)
        eager = {w: grad for w, grad in zip(self.weights, every, strict=True) if grad is not None}
        expected = expected.detach()  # Its autograd nodes would tie a capture to this stream.
        weights, buffers = list(eager), [self.gradients[weight] for weight in eager]
        outputs: list[Tensor] = []

        def backward() -> None:
            torch._foreach_copy_(buffers, torch.autograd.grad(outputs, weights, gradient))

        forward = self.pool.capture(lambda: outputs.append(run(inputs)))
        passes = _Passes(
            forward, self.pool.capture(backward), outputs.pop().detach(), gradient, weights
        )
        inputs.copy_(arrived)
        self.reseed()
        passes.forward()
        require_close("the replayed outputs", [passes.outputs], [expected])
        passes.backward()
        require_close("the replayed gradients", buffers, list(eager.values()))
        return passes


class GraphedUpdate:
    """Clipping and AdamW. The optimizer is capturable only during the capture, so its state, and a
    checkpoint, are the same as without graphs."""

    def __init__(
        self, encoder: GraphedEncoder, optimizer: torch.optim.Optimizer, update: Callable[[], None]
    ) -> None:
        self.pool, self.gradients = encoder.pool, encoder.gradients
        self.optimizer, self.update = optimizer, update
        self.rates = [torch.zeros((), device=encoder.device) for _ in optimizer.param_groups]
        self.weights: list[Tensor] = []  # Those that the warm-up updated.
        self.replay: Callable[[], None] | None = None

    def is_ready(self) -> bool:
        """Whether `replay` can take this step. It changes no weight, even if it fails."""
        weights = [weight for weight in self.gradients if weight.grad is not None]
        if list(map(id, weights)) != list(map(id, self.weights)):
            self.weights = self.weights or weights
            return False
        for weight in weights:
            if weight.grad is not (buffer := self.gradients[weight]):
                weight.grad = buffer.copy_(weight.grad)  # type: ignore[arg-type]
        replay = self.replay or self._capture()
        for rate, group in zip(self.rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        if not self.replay:
            self._check(replay)
            self.replay = replay
        return True

    def _capture(self) -> Callable[[], None]:
        groups = self.optimizer.param_groups
        before = [{key: group[key] for key in ("lr", "capturable")} for group in groups]
        try:
            for group, rate in zip(groups, self.rates, strict=True):
                group.update(lr=rate, capturable=True)
            return self.pool.capture(self.update)
        finally:
            for group, settings in zip(groups, before, strict=True):
                group.update(settings)

    @torch.no_grad()
    def _check(self, replay: Callable[[], None]) -> None:
        moments = [each for w in self.weights for each in self.optimizer.state[w].values()]
        changed = [*self.weights, *moments, *(self.gradients[w] for w in self.weights)]
        saved = [tensor.clone() for tensor in changed]

        def changes(step: Callable[[], None]) -> Tensor:
            """How far each tensor moves. It is then put back."""
            try:
                step()
                return torch.stack([(a - b).norm() for a, b in zip(changed, saved, strict=True)])
            finally:
                torch._foreach_copy_(changed, saved)

        replayed, eager = changes(replay), changes(self.update)
        if not torch.allclose(replayed, eager, rtol=TOLERANCE, atol=1e-8):
            raise Mismatch("the replayed update differs from the eager one")
