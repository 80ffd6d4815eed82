"""Keeps the rows that a model has seen out of a run's held-out rows. They may still train."""

import collections
import dataclasses

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.data.examples import Corpus, Examples, Ints
from nlptrials.data.seen import Seen
from nlptrials.errors import UserError


@dataclasses.dataclass(frozen=True)
class Earlier:
    """The models that a run starts from or learns from, and what they have seen."""

    seen: Seen = dataclasses.field(default_factory=Seen)
    has_start: bool = False
    has_teacher: bool = False

    @property
    def named(self) -> str:
        if self.has_start and self.has_teacher:
            return "The starting model or the teacher"
        return "The teacher" if self.has_teacher else "The starting model"

    def in_units(self, rows: Examples, units: Ints) -> NDArray[np.bool_]:
        """For each row, whether it was seen, or a row that it has to stay together with."""
        return np.isin(units, units[self.seen.among(rows)])

    def refusal(self, left: int, usual: int, split: str) -> UserError:
        fixes = ["Add new rows."]
        if split == "validation" and left:
            fixes = ["Add new rows, or score all that there are with data.folds=5."]
        if self.has_start:
            fixes.append(
                "Or start afresh, so that every row can be scored: remove "
                "hyperparameters.model_name_or_path."
            )
        if self.has_teacher:
            fixes.append(
                "Or train the teacher with data.folds=false, in a new --out, so that it holds "
                "rows out."
            )
        fixes.append("data.include_seen=true scores the seen rows too, which flatters the model.")
        return UserError(
            f"{self.named} has trained on {usual - left:,} of the {usual:,} {split} rows, which "
            f"leaves too few to score. {' '.join(fixes)}"
        )


def too_few(left: int, usual: int) -> bool:
    """`usual` is how many rows a split would have if none had been seen."""
    return left < min(FEWEST_SCORED, usual / 2)


def without_seen(corpus: Corpus, earlier: Earlier) -> Corpus:
    """Without the validation and test rows that an earlier model has seen."""
    counts = collections.Counter(corpus.seen_rows)

    def unseen(split: str, rows: Examples) -> Examples:
        seen = earlier.seen.among(rows)
        counts[split] += int(seen.sum())
        left = rows.where(~seen)
        if split.startswith("validation") and too_few(len(left), len(rows)):
            raise earlier.refusal(len(left), len(rows), "validation")
        if len(rows) and not len(left):
            raise UserError(
                f"{earlier.named} has trained on every test row. Name a file of other rows in "
                "data.test, or remove that key."
            )
        return left

    validation = unseen("validation", corpus.validation)
    test = None if corpus.test is None else unseen("test", corpus.test)
    also_validation = {n: unseen(f"validation_{n}", r) for n, r in corpus.also_validation.items()}
    also_test = {name: unseen(f"test_{name}", rows) for name, rows in corpus.also_test.items()}
    outside = corpus.out_of_scope
    if outside is not None:
        outside = outside.where(~earlier.seen.among(outside)) or None
    return dataclasses.replace(
        corpus,
        out_of_scope=outside,
        validation=validation,
        test=test,
        also_validation=also_validation,
        also_test=also_test,
        seen_rows={split: count for split, count in counts.items() if count},
    )
