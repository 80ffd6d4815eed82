"""`nlptrials.load`."""

import os
from collections.abc import Iterable

from nlptrials.files import expanded
from nlptrials.inference.predictor import Predictor, open_predictor
from nlptrials.io.cache import Cache
from nlptrials.plugins import load as load_plugins
from nlptrials.runs import layout
from nlptrials.runs.nearest import NearestRows


def load(
    model: str | os.PathLike[str],
    device: str = "auto",
    *,
    precision: str | None = None,
    trust: bool = False,
    plugins: Iterable[str | os.PathLike[str] | type] = (),
) -> Predictor:
    """Open a trained model, to predict with.

    Args:
        model: A run folder, a model folder, a Determined checkpoint, an export or a hub name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `fp32`, `bf16`, `fp16` or `auto`. Without it, a model runs in fp32, and an
            export in its own.
        trust: Allows a TorchScript or pt2 export, which is a program that runs as it is opened.
        plugins: The files, modules or classes of any plug-ins that the model was trained with.

    Returns:
        A `Predictor`, with `predict` and `predict_frame`. It can be pickled.

    Raises:
        UserError: There is no such model, or it is damaged or has no trained head.

    Example:
        >>> model = nlptrials.load("runs/reviews")
        >>> model.predict(["I was charged twice."])
    """
    load_plugins(plugins)
    name, cache = os.fspath(model), Cache.open()
    predictor = open_predictor(name, device, cache, trust, precision=precision)
    if os.path.isfile(expanded(name) / layout.MARK):
        predictor.nearest = NearestRows(expanded(name).resolve(), cache)
    return predictor
