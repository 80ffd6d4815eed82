"""A result's intervals and confidence in words: for the terminal, the report and the model card."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlptrials.config.searcher import beats
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.files import write_text
from nlptrials.io.tables.cells import excerpt, listing
from nlptrials.runs.result import Result

CARD_HEADING = "\n## How far to trust it\n"


def interval_text(ends: Sequence[float] | None) -> str | None:
    return " to ".join(f"{x:.4f}" if abs(x) < 1e4 else f"{x:.4g}" for x in ends) if ends else None


def shown_metrics(scores: Mapping[str, float], main: str, each_type: bool = True) -> list[str]:
    """The metrics that a person reads, the main one first. JSON has them all.

    `each_type` keeps a tagger's F1 of each type of entity.
    """
    hidden = {"perplexity"}  # It only repeats the loss.
    if "mcc" in scores:  # With one label a row, micro F1 is the accuracy.
        hidden.add("f1_micro")
    for name in scores:
        if name.startswith("recall_"):
            label = name.removeprefix("recall_")
            hidden |= {name, f"precision_{label}"}
            if not each_type:
                hidden.add(f"f1_{label}")
    return sorted((n for n in scores if n == main or n not in hidden), key=lambda n: n != main)


def weak_slice_lines(result: Result) -> list[str]:
    metric, lines = (result.weak_slices or {}).get("metric"), []
    for each in (result.weak_slices or {}).get("found", ()):
        where = f"{listing([each['column']])} is {excerpt(each['value'])}"
        lines.append(
            f"The model is worse where {where}: {metric} is {each['metrics'][metric]:.4f} on those "
            f"{each['rows']:,} rows, and {each['other_rows'][metric]:.4f} on the others."
        )
    return lines


def verdict_line(result: Result) -> str | None:
    """The headline of a model that is of no use. It has to beat a constant answer beyond noise."""
    key, metric = "test_metrics" if result.test_metrics else "metrics", result.metric
    ours = getattr(result, key).get(metric)
    for name, scores in (result.baselines or {}).items():
        theirs = scores.get(key, {}).get(metric)
        if name == "probe" or ours is None or theirs is None:  # A probe may be the model.
            continue
        if name == "majority":
            ends = (result.intervals or {}).get(metric, [])
            is_better = all(beats(metric, score, theirs) for score in [ours, *ends])
        else:
            is_better = beats(metric, ours, theirs) or ours == theirs == 1  # Both are perfect.
        if not is_better:
            noise = " by more than noise" if beats(metric, ours, theirs) else ""
            return (
                f"This model does not beat the {result.baseline_title(name)}{noise}: its "
                f"{result.headline_split} {metric} is {ours:.4f}, against {theirs:.4f}."
            )
    return None


def score_caveats(result: Result) -> list[str]:
    """Of a run on a file that is being labelled."""
    if result.model_labelled:
        splits = [name if name == "test" else result.scored_on for name in result.model_labelled]
        return [
            f"The {' and '.join(splits)} rows are model-labelled, so their score is agreement with "
            "that model. For an accuracy, label some yourself with `nlptrials label`."
        ]
    if result.metrics:
        return []
    lacks = "is not calibrated" if result.test_metrics else "has no score, and is not calibrated"
    if result.hyperparameters.get("target_precision"):
        lacks += ", so it accepts no row"
    return [
        f"This model {lacks}: that takes {FEWEST_SCORED} labelled rows that were drawn at random. "
        "`nlptrials label` asks for them."
    ]


def seen_rows_line(counts: Mapping[str, int], has_folds: bool) -> str:
    """`counts` are result.json's `seen_rows`."""
    names = {"validation": "training"} if has_folds else {}
    parts = [f"{count:,} {names.get(split, split)}" for split, count in counts.items()]
    return f"{' and '.join(parts)} row(s) are not scored, as the model has seen their texts."


def seen_lines(result: Result) -> list[str]:
    lines = []
    if result.seen_rows:
        lines.append(seen_rows_line(result.seen_rows, bool(result.folds)))
    if result.seen_scored:
        lines.append("Some scored rows were trained on (data.include_seen), which flatters it.")
    if result.seen_unknown:
        lines.append(
            "This model started from, or learnt from, one with no full record of its texts, so "
            "it is unknown whether it has seen the scored rows."
        )
    return lines


def confidence_lines(figures: Mapping[str, Any] | None, split: str) -> list[str]:
    """`figures` are result.json's `confidence`, and `split` names the rows that they are of."""
    if not figures:
        return []
    temperature = figures["temperature"]
    how = f"at temperature {temperature:g}" if temperature else "without `calibrate`"
    lines = [f"Calibration error is {figures['calibration_error']:.4f} on the {split} rows, {how}."]
    if figures.get("min_confidence") is not None:
        lines.append(_accepted(figures, split))
    elif target := figures.get("target_precision"):
        lines.append(f"No confidence is enough for a precision of {target:g}: no row is accepted.")
    if outside := figures.get("out_of_scope"):
        lines.append(
            f"Confidence tells the {outside['rows']:,} out-of-scope rows from the others with an "
            f"AUROC of {outside['auroc']:.4f}, and the largest logit with "
            f"{outside['logit_auroc']:.4f}."
        )
        if outside.get("precision") is not None:
            lines.append(
                f"{outside['accepted']:.1%} of them are accepted. Counting those as wrong, the "
                f"precision is {outside['precision']:.4f}."
            )
    return lines


def _accepted(figures: Mapping[str, Any], split: str) -> str:
    needs = f"a confidence of {figures['min_confidence']:.4f}"
    if figures.get("min_logit") is not None:
        needs += f" and a largest logit of {figures['min_logit']:.2f}"
    line = (
        f"For a precision of {figures['target_precision']:g}, a row needs {needs}: "
        f"{figures['coverage']:.1%} of the {split} rows are accepted"
    )
    if figures["precision"] is not None:
        line += f", with a precision of {figures['precision']:.4f}"
    ends = interval_text(figures["precision_interval"])
    return f"{line} ({ends})." if ends else f"{line}."


def add_to_card(model: Path, result: Result) -> None:
    """Give a published model's README the scores that follow training. It can be repeated."""
    card, parts = model / "README.md", []
    if not card.is_file() or result.intervals is None:
        return
    if result.folds:
        parts += [
            f"This model trained on all the rows. {len(result.folds)} like it each scored rows it "
            "had not seen. These are the out-of-fold scores:",
            _block(json.dumps(result.metrics, indent=2)),
        ]
    scores = result.test_metrics or result.metrics
    table = [
        f"{name:<16} {scores[name]:.4f}  ({interval_text(ends)})"
        for name, ends in result.intervals.items()
    ]
    if table:
        parts += [
            f"The {result.headline_split} scores, with 95% intervals:",
            _block("\n".join(table)),
        ]
    parts += confidence_lines(result.confidence, result.headline_split)
    parts += seen_lines(result) + score_caveats(result)
    before = card.read_text(encoding="utf-8").partition(CARD_HEADING)[0]
    verdict = verdict_line(result)
    if verdict and verdict not in before:
        before = before.replace("\n## ", f"\n{_block(verdict)}\n\n## ", 1)
    write_text(card, before + CARD_HEADING + "".join(f"\n{part}\n" for part in parts))


def _block(text: str) -> str:
    """Indented, so that users' text is never markup."""
    return textwrap.indent(text, "    ")
