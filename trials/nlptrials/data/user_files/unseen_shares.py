"""Moves the rows that an earlier model has seen out of a file's held-out shares, into train."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from nlptrials.data.examples import Examples, Ints
from nlptrials.data.unseen import Earlier, too_few
from nlptrials.data.user_files.splits import TRAIN, shuffled_units


@dataclasses.dataclass(frozen=True)
class UnseenShares:
    sides: Ints  # [rows] The index of each row's share, or TRAIN.
    seen_rows: dict[str, int]  # How many left each share.
    notes: list[str]


def unseen_shares(
    rows: Examples,
    units: Ints,
    sides: Ints,
    side_of: Mapping[str, int],
    earlier: Earlier,
    seed: int,
) -> UnseenShares:
    """The other rows stay where they are, so most of the earlier model's test rows stay so."""
    seen = earlier.in_units(rows, units)
    usual = {name: int((sides == side).sum()) for name, side in side_of.items()}
    sides, notes = np.where(seen, TRAIN, sides), []

    def left(name: str) -> int:
        return int((sides == side_of[name]).sum())

    def lacks_rows(name: str) -> bool:
        return name in side_of and too_few(left(name), usual[name])

    seen_rows = {name: usual[name] - left(name) for name in side_of}
    if lacks_rows("test"):
        notes.append("the model has seen most test rows, so there is no test score (data.test)")
        sides[sides == side_of["test"]] = side_of.get("validation", TRAIN)
    elif lacks_rows("validation") and earlier.has_teacher and "test" in side_of:
        # A teacher with folds has seen all but its test rows, and a student has no fresh start.
        notes.append("the teacher has seen most validation rows, so half of the test share is used")
        order = shuffled_units(units, rows.text_hashes(), seed)
        tested = order[np.isin(order, units[sides == side_of["test"]])]
        sides[np.isin(units, tested[: len(tested) // 2])] = side_of["validation"]
        if left("validation"):
            return UnseenShares(sides, seen_rows, notes)
    if lacks_rows("validation"):
        raise earlier.refusal(left("validation"), usual["validation"], "validation")
    return UnseenShares(sides, seen_rows, notes)
