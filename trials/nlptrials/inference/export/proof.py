"""Compares a reloaded export with its source, at shapes other than the one that was traced."""

import itertools
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlptrials import console
from nlptrials.data.examples import Examples
from nlptrials.data.tokens import Batch, Tokens
from nlptrials.errors import RunFailed
from nlptrials.inference.evaluation import EvaluationSet
from nlptrials.inference.predictor import Predictor

# Of the logits' size, or of 1 if that is more. In fp32 it bounds the largest difference. Rounding
# makes single rows stray, so in the other precisions it bounds the mean.
TOLERANCES = {"fp32": 1e-3, "fp16": 0.01, "bf16": 0.05, "int8": 0.15}
NOTABLE_LOSS = 0.01
PROBED_ROWS = 32
TIMED_ROWS = 128
SENTENCES = (
    "The parcel came two days late, and the box was open.",
    "I loved every minute of it.",
    "Why was I charged twice in March?",
    "No.",
    "The river rises in the Alps and reaches the sea after 1,230 km.",
    "It is neither good nor bad, just long.",
    "Please reset my password, as the link that you sent has expired and I cannot sign in.",
    "Shares fell by 4% on Tuesday.",
)


def _rows(predictor: Predictor, texts: list[str]) -> Examples:
    others = list(itertools.islice(itertools.cycle(SENTENCES), 2, len(texts) + 2))
    return Examples.of(others, texts) if predictor.schema.pairs else Examples.of(texts)


def _batch(predictor: Predictor, rows: Examples) -> Batch:
    return Tokens(predictor.encoder.encode(rows)).batch(np.arange(len(rows)))


def example_inputs(source: Predictor) -> list[Tensor]:
    """Three rows with padding, so that a trace takes the path that masks it."""
    return source.model.padded_inputs(_batch(source, _rows(source, list(SENTENCES[:3]))))


def _probes(source: Predictor, sample: Examples) -> list[Examples]:
    """Batches to compare on: a short row, a long one, both extremes together, then real rows."""
    words = " ".join(SENTENCES).split()
    longest = " ".join(itertools.islice(itertools.cycle(words), source.encoder.max_length))
    made = [_rows(source, texts) for texts in (["No."], [" ".join(words[:40])], [longest, "No."])]
    numbers = np.arange(len(sample))[:PROBED_ROWS]
    return made + [sample.take(numbers[start : start + 7]) for start in range(0, len(numbers), 7)]


@torch.inference_mode()
def prove(
    source: Predictor, copy: Predictor, precision: str, evaluation: EvaluationSet | None
) -> dict[str, Any]:
    """Raises if the copy is past the precision's tolerance."""
    pairs = itertools.product(SENTENCES, ["", *SENTENCES[:3]])
    sample = (
        evaluation.splits[""]
        if evaluation
        else _rows(source, [" ".join(pair).strip() for pair in pairs])
    )
    outputs: tuple[list[Any], list[Any]] = ([], [])
    kept: tuple[list[Any], list[Any]] = ([], [])
    for rows in _probes(source, sample):
        for side, predictor in enumerate((source, copy)):
            batch = _batch(predictor, rows)
            found = _run(predictor, batch)
            outputs[side].append((found[batch.real] if found.ndim == 3 else found).ravel())
            kept[side].append(source.task.row_logits(found, batch))
    ours, theirs = map(np.concatenate, outputs)
    differences, size = np.abs(ours - theirs), float(np.abs(ours).mean())
    is_value = source.task.gives_value
    if is_value:  # Among years, an error of ten is large, though they are near 2,000.
        size = max(float(ours.std()), size / 1000)
    size, equal = max(size, 1.0), source.task.agreement(*map(np.concatenate, kept))
    which, judged = (
        ("largest", differences.max()) if precision == "fp32" else ("mean", differences.mean())
    )
    if not judged <= TOLERANCES[precision] * size:  # So that NaN fails too.
        raise RunFailed(
            f"The export's logits differ from the model's: the {which} difference is {judged:.3g}, "
            f"and {precision} allows {TOLERANCES[precision] * size:.3g}. Nothing was written. "
            "Try a higher --precision, or another --format."
        )
    timed = sample.head(TIMED_ROWS)
    return {
        "largest_difference": float(differences.max()),
        "mean_difference": float(differences.mean()),
        "equal_predictions": None if is_value else equal,
        "compared_rows": sum(map(len, kept[0])),
        "rows_per_second": {"before": _speed(source, timed), "after": _speed(copy, timed)},
        **(_scores(source, copy, evaluation) if evaluation else {}),
    }


def _run(predictor: Predictor, batch: Batch) -> Any:
    try:
        return predictor.model(batch).cpu().numpy()
    except Exception as error:  # Each runtime has errors of its own.
        reason = str(error).strip().splitlines()[-1:]
        raise RunFailed(
            f"The export fails on {len(batch.lengths)} rows of up to {batch.lengths.max()} tokens: "
            f"{''.join(reason)} Nothing was written. Try another --format."
        ) from error


def _speed(predictor: Predictor, rows: Examples) -> float:
    start = time.perf_counter()
    predictor.logits(rows)
    return len(rows) / (time.perf_counter() - start)


def _scores(source: Predictor, copy: Predictor, evaluation: EvaluationSet) -> dict[str, Any]:
    before, after = evaluation.metrics(source), evaluation.metrics(copy)
    name = source.task.metric_names[0]
    if abs(before[name] - after[name]) > NOTABLE_LOSS:
        console.warn(
            f"The export's {name} is {after[name]:.4f}, and the model's {before[name]:.4f}."
        )
    return {"rows": len(evaluation.splits[""]), "metrics": {"before": before, "after": after}}
