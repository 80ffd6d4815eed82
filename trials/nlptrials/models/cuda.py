"""Every line of the training step that only a GPU can run: two private kernels, and capture."""

import contextlib
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from nlptrials.models.bounded import Attention, Bounds, Shapes, plain

LONGEST_FOR_PLAIN = 512  # Beyond it, padding each sequence to the longest takes too much memory.


def flash(
    q: Tensor, k: Tensor, v: Tensor, queries: Bounds, keys: Bounds, rate: float, window: int | None
) -> Tensor:
    """The operation behind `varlen_attn`, which has no dropout."""
    bounds = (queries.offsets, keys.offsets, queries.longest, keys.longest)
    attended: Tensor = torch.ops.aten._flash_attention_forward(
        q, k, v, *bounds, rate, False, False, window_size_left=window, window_size_right=window
    )[0]
    return attended


def efficient(
    q: Tensor, k: Tensor, v: Tensor, queries: Bounds, keys: Bounds, rate: float, window: int | None
) -> Tensor:
    """It has no windows, and its dropout is not to be trusted behind bounds.

    In torch's source its forward pass places the random numbers by a key length of 0, and its
    backward pass by the real one, so the two would drop different keys.
    """
    bounds = (queries.offsets, keys.offsets, queries.longest, keys.longest)
    attended: Tensor = torch.ops.aten._efficient_attention_forward(
        q[None], k[None], v[None], None, *bounds, rate, 0, True
    )[0][0]
    return attended


def attentions(
    device: torch.device, precision: str, shapes: Shapes, windows: bool, dropout: bool
) -> list[Attention]:
    """Those to try, fastest first. A CPU has none: it is fastest when it computes least."""
    if device.type != "cuda":
        return []
    usable = {
        flash: precision != "fp32" and torch.cuda.get_device_capability(device) >= (8, 0),
        efficient: not windows and not dropout,
        plain: shapes.longest <= LONGEST_FOR_PLAIN,
    }
    return [attention for attention, works in usable.items() if works]


@functools.cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """torch's own is on the first GPU that captured. Another GPU's work would run, unrecorded."""
    return torch.cuda.Stream(device)


class GraphPool:
    """Captures graphs that share their memory. Their inputs must be allocated outside it."""

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()
        self.graphs: list[torch.cuda.CUDAGraph] = []

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record the kernels that `work` launches, without running them. Return the replay."""
        graph, device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
        generator = torch.cuda.default_generators[device]
        stream, state = torch.cuda.current_stream(), generator.clone_state()
        self.graphs.append(graph)
        try:
            # Other threads may use the GPU meanwhile.
            with torch.cuda.graph(graph, self.handle, _capture_stream(device), "thread_local"):
                work()
        except Exception:
            # A capture that fails can leave its stream current, and the generator locked.
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(state)
            raise
        return graph.replay

    def release(self) -> None:
        """Destroy the graphs now. None of them can be replayed again.

        Left to the garbage collector, they could go while the next training has graphs of its own.
        torch would then free the cuBLAS workspace of the capture stream, which those share.
        """
        graphs, self.graphs = self.graphs, []
        with contextlib.suppress(RuntimeError):  # After a CUDA error, which is the one to report.
            torch.cuda.synchronize()
            for graph in graphs:
                graph.reset()
