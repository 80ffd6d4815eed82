"""Adds the scores that follow training to a published model's card."""

import json
import textwrap
from pathlib import Path

from nlptrials.files import write_text
from nlptrials.runs.result import Result
from nlptrials.runs.scores_text import (
    confidence_lines,
    interval_text,
    score_caveats,
    seen_lines,
    verdict_line,
)

CARD_HEADING = "\n## How far to trust it\n"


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
    scores = result.headline_metrics
    table = [
        f"{name:<16} {scores[name]:.4f}  ({interval_text(ends)})"
        for name, ends in result.intervals.items()
        if name in scores  # A collected run has only the scores that its master kept.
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
