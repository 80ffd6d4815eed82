"""A result's intervals and confidence in words: for the terminal, the report and the model card."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlptrials.config.searcher import beats
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.io.tables.cells import excerpt, listing
from nlptrials.runs.result import Result


def score_text(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.4f}" if abs(value) < 1e4 else f"{value:.4g}"


def interval_text(ends: Sequence[float] | None) -> str | None:
    return " to ".join(map(score_text, ends)) if ends else None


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
    weak, lines = result.weak_slices or {}, []
    for each in weak.get("found", ()):
        metric = weak["metric"]
        own, others = (score_text(each[key].get(metric)) for key in ("metrics", "other_rows"))
        lines.append(
            f"The model is worse where {listing([each['column']])} is {excerpt(each['value'])}: "
            f"{metric} is {own} on those {each['rows']:,} rows, and {others} on the others."
        )
    return lines


def verdict_line(result: Result) -> str | None:
    """The headline of a model that is of no use.

    It has to beat TF-IDF. A constant answer and chance, it has to beat by more than noise.
    """
    metric = result.metric
    ours = result.headline_metrics.get(metric)
    rivals = {name: scores.get(metric) for name, scores in result.headline_baselines.items()}
    for name, theirs in (rivals | {"chance": result.chance}).items():
        if name == "probe" or ours is None or theirs is None:  # A probe may be the model.
            continue
        if name == "tfidf":
            is_better = beats(metric, ours, theirs) or ours == theirs == 1  # Both are perfect.
        else:
            ends = (result.intervals or {}).get(metric, [])
            is_better = all(beats(metric, score, theirs) for score in [ours, *ends])
        if not is_better:
            rival = name if name == "chance" else f"the {result.baseline_title(name)}"
            noise = " by more than noise" if beats(metric, ours, theirs) else ""
            return (
                f"This model does not beat {rival}{noise}: its "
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
    if shift := figures.get("shift"):
        how += f" and a shift of {shift:g}"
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
