"""Runs the GPU's training step on a CPU: the plain attention, and a stand-in for CUDA graphs."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nlptrials.models import bounded, cuda


class _Recording(TorchDispatchMode):
    """Notes each operation with its very tensors and numbers, and what it overwrites."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.nonzero.default,
        ):
            raise RuntimeError("operation not permitted when stream is capturing")
        named = (
            dict(zip((a.name for a in operation._schema.arguments), args, strict=False)) | kwargs
        )
        for argument in operation._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                written = tree_leaves(named.get(argument.name))
                self.overwritten += [(t.data, t.data.clone()) for t in written if t is not None]
        results = operation(*args, **kwargs)
        if not operation.is_view and operation.namespace == "aten":
            self.calls.append((operation, args, kwargs, results))
        return results


class RecordedPool:
    """As with a CUDA graph, a capture changes no tensor, and a replay runs none of its Python."""

    captures = replays = releases = 0
    released = False

    def release(self):
        self.released = True
        type(self).releases += 1

    def capture(self, work):
        with _Recording() as recording:
            work()
        for tensor, before in reversed(recording.overwritten):
            tensor.copy_(before)
        type(self).captures += 1

        @torch.no_grad()
        def replay():
            assert not self.released
            type(self).replays += 1
            for operation, args, kwargs, results in recording.calls:
                with torch.autocast("cpu", enabled=False):
                    found = operation(*args, **kwargs)
                for old, new in zip(tree_leaves(results), tree_leaves(found), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.data.copy_(new)

        return replay


def as_on_a_gpu(monkeypatch, attentions=(bounded.plain,), pool=RecordedPool):
    """Return the class of the pool, which counts its captures and replays."""
    counting = type("Pool", (pool,), {"captures": 0, "replays": 0, "releases": 0})
    monkeypatch.setattr(cuda, "attentions", lambda *_: list(attentions))
    monkeypatch.setattr(cuda, "GraphPool", counting)
    return counting
