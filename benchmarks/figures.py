"""What every benchmark prints in the same way."""

import platform
import statistics
from collections.abc import Sequence

import torch
import transformers

from nlptrials.models.devices import choose_device, cpu_features


def hardware(device: str) -> str:
    if choose_device(device).type == "cuda":
        name = torch.cuda.get_device_name()
    else:
        cpu = cpu_features().get("cpu_name") or platform.processor()
        name = f"{cpu} ({torch.backends.cpu.get_cpu_capability()})"
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    return f"{name}, {torch.get_num_threads()} threads, {versions}"


def spread(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median and the range of the ratios of timings that were taken in turns."""
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
