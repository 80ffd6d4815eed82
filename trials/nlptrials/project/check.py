"""Validates an experiment and describes its data, without loading any weights."""

import collections
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.data.user_files.leaks import audit
from nlptrials.recipe.lengths import Lengths, measure, sample_texts
from nlptrials.recipe.plan import Plan
from nlptrials.recipe.resolve import MULTILINGUAL_MODEL
from nlptrials.search.space import check_space

MUCH_TRUNCATED = 0.05
MUCH_UNKNOWN = 0.05
SHREDDED_TOKENS_PER_WORD = 2.5
WIDER_MODEL = "FacebookAI/xlm-roberta-base"  # It has scripts that multilingual BERT lacks.


def check(experiment: Experiment) -> dict[str, Any]:
    checked = check_space(experiment, whole=True)
    plan = checked.plan
    corpus, splits = plan.corpus, plan.corpus.splits()
    found = audit(corpus.schema, splits)
    pooled = [corpus.pool.rows] if corpus.pool else []
    lengths = measure(sample_texts([*splits.values(), *pooled]), plan.encoder.tokenizer)
    truncated = float((lengths.tokens > plan.encoder.max_length).mean())
    labels: collections.Counter[str] = collections.Counter()
    for counts in found.labels.values():
        labels.update(counts)
    # The user's files were audited as they were read.
    warnings = [*corpus.warnings, *(found.warnings if experiment.data.task else ())]
    warnings += plan.warnings
    for error in dict.fromkeys(map(str, checked.refused)):
        warnings.append(f"Some trials will fail: {error}")
    return {
        "kind": corpus.schema.kind,
        "metric": plan.metric,
        "steps": plan.schedule.steps,
        "hyperparameters": checked.identity().experiment.to_document()["hyperparameters"],
        "rows": corpus.rows(),
        **({"folds": corpus.folds.sizes()} if corpus.folds else {}),
        "labels": dict(labels),
        "labels_by_split": found.labels,
        "lengths": {
            "sampled_rows": len(lengths.tokens),
            "median": lengths.percentile(50),
            "p95": lengths.percentile(95),
            "max": lengths.percentile(100),
            "max_seq_length": plan.encoder.max_length,
            "truncated": truncated,
            "tokens_per_word": lengths.per_word,
            "unknown": lengths.unknown,
        },
        "empty_texts": sum(int(rows.blank().sum()) for rows in splits.values()),
        "duplicates": found.duplicates,
        "conflicts": found.conflicts,
        "overlap": found.overlap + sum(corpus.seen_rows.values()),
        "preview": list(corpus.preview),
        "notes": [*corpus.notes, *plan.notes],
        "warnings": warnings + _token_warnings(plan, lengths, truncated),
    }


def _token_warnings(plan: Plan, lengths: Lengths, truncated: float) -> list[str]:
    warnings = []
    if truncated > MUCH_TRUNCATED and plan.encoder.truncation != "windows":
        warnings.append(
            f"{truncated:.0%} of the texts are cut to {plan.encoder.max_length} tokens. Raise "
            "hyperparameters.max_seq_length, or set hyperparameters.truncation to windows."
        )
    if lengths.unknown > MUCH_UNKNOWN or lengths.per_word > SHREDDED_TOKENS_PER_WORD:
        other = WIDER_MODEL if plan.source.name == MULTILINGUAL_MODEL else MULTILINGUAL_MODEL
        example = "" if plan.source.name == WIDER_MODEL else f", such as {other}"
        warnings.append(
            f"The tokenizer shreds the text: {lengths.per_word:.1f} tokens a word, "
            f"{lengths.unknown:.0%} of them unknown. Set hyperparameters.model_name_or_path to a "
            f"model that knows its language{example}."
        )
    return warnings
