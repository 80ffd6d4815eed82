"""Reads the predictions that runs saved, and finds the rows that all of them scored."""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nlptrials.analysis.compare.scored import Comparison, Run
from nlptrials.data.examples import TEXT_NAMES, Examples, Schema
from nlptrials.errors import UserError
from nlptrials.files import read_record
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_with_logits
from nlptrials.runs.result import Result
from nlptrials.tasks import task_for
from nlptrials.tasks.held_out import Scored

FILES = {"validation": layout.PREDICTIONS, "test": layout.TEST_PREDICTIONS}
ON_A_FILE = "score both on one file with --data FILE"


@dataclasses.dataclass(frozen=True)
class Saved(Scored):
    # Of each row's texts and label names, so that the order of the classes does not count.
    identities: list[int]

    def among(self, shared: Counter[int]) -> Scored:
        """The rows are sorted, so those that are kept still pair up with another run's."""
        left, kept = shared.copy(), []
        for row, identity in enumerate(self.identities):
            if left[identity] > 0:
                left[identity] -= 1
                kept.append(row)
        return self.take(np.array(kept))


class DifferentRows(UserError):
    pass


def read_runs(folders: Sequence[Path], split: str | None) -> Comparison:
    """On `split`, or else on the first of the test and validation rows that the runs share."""
    if split not in (None, *FILES):
        raise UserError(f"--split is {split}. Choose from: {', '.join(FILES)}.")
    results = [_read_result(folder) for folder in folders]
    untested = [folder for folder in folders if not (folder / FILES["test"]).is_file()]
    if split == "test" and untested:
        raise UserError(f"{untested[0]} has no test rows. Leave out --split, or {ON_A_FILE}.")
    if split or untested:
        return _on_split(folders, results, split or "validation")
    # Only a search's best model is scored on the test rows, so those would leave its seeds out.
    has_seeds = any(result.seeds for result in results)
    preferred, other = ("validation", "test") if has_seeds else ("test", "validation")
    with contextlib.suppress(DifferentRows):
        return _on_split(folders, results, preferred)
    return _on_split(folders, results, other)


def _read_result(folder: Path) -> Result:
    result = RunFolder(folder).result()
    if result is None:
        raise UserError(
            f"{folder} has no {layout.RESULT}. Name a folder that `nlptrials run` wrote, or "
            f"{ON_A_FILE}."
        )
    if not RunFolder(folder).predictions.is_file():
        raise UserError(
            f"{folder} has no {layout.PREDICTIONS} (its status is {result.status}). "
            "Repeat its `nlptrials run` command to finish it."
        )
    return result


def _on_split(folders: Sequence[Path], results: Sequence[Result], split: str) -> Comparison:
    saved, caveats, validating = [], [], split == "validation"
    for folder, result in zip(folders, results, strict=True):
        with _explaining_damage(folder, split):
            numbers = (result.seeds or {}).get("trials", ()) if validating else ()
            trials = [layout.trial_folder(folder, number) for number in numbers] or [folder]
            seeds = [_read_saved(trial, split) for trial in trials]
            saved.append(seeds)
            tried = len(result.trials or ()) // len(seeds)
        if validating and tried > 1:
            caveats.append(
                f"{folder} is the best of {tried} settings on these rows, which flatters it."
            )
    shared = _shared_rows(folders, saved, any(result.seen_rows for result in results))
    runs = [
        Run(str(folder), result.metric, [seed.among(shared) for seed in seeds])
        for folder, result, seeds in zip(folders, results, saved, strict=True)
    ]
    if any(len(seeds[0].rows) > shared.total() for seeds in saved):
        caveats.append(f"Only the {shared.total():,} rows that every run scored are compared.")
    if single := [run.name for run in runs if len(run.seeds) == 1]:
        caveats.append(
            f"One seed only for {', '.join(single)}: the interval leaves out the luck of the "
            "seed, often a point or more on a small task. A grid over `seed` measures it."
        )
    return Comparison(runs, split, validating and bool(results[0].folds), caveats)


@contextlib.contextmanager
def _explaining_damage(folder: Path, split: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{folder}: {layout.RESULT} or {FILES[split]} is damaged ({error!r}). "
            "Restore it, or repeat the run in another folder."
        ) from None


def _read_saved(folder: Path, split: str) -> Saved:
    result, lines = _read_result(folder), read_with_logits(folder, FILES[split])
    if not lines and split not in result.rows:
        raise UserError(f"{folder} had no labelled rows to score, so {ON_A_FILE}.")
    if len(lines) != result.scored_rows(split):
        raise ValueError(f"{len(lines)} predictions for {result.scored_rows(split)} rows")
    # Thresholds are never tuned on test rows: the published model has its own.
    schema: Any = result.schema
    if split == "test":
        schema = read_record(RunFolder(folder).model / layout.MODEL_RECORD)["schema"]
    task = task_for(Schema.from_json(schema))
    lines = sorted(lines, key=_identity)  # So that the same rows in another order still pair up.
    logits, targets = task.saved_logits(lines), task.targets(lines)
    texts = [[line[name] for line in lines] for name in TEXT_NAMES if name in lines[0]]
    groups = np.array([line["group"] for line in lines]) if "group" in lines[0] else None
    rows = dataclasses.replace(Examples.of(*texts, targets=targets), groups=groups)
    if "columns" in lines[0]:
        cells = [json.dumps(line["columns"]) for line in lines]
        rows = dataclasses.replace(rows, columns=pa.array(cells, pa.large_string()))
    return Saved(
        task if split == "test" else task.tuned(logits, targets),
        logits,
        rows,
        [hash(_identity(line)) for line in lines],
    )


def _identity(line: dict[str, Any]) -> str:
    gold = sorted(line["gold"], key=str) if isinstance(line["gold"], list) else line["gold"]
    return json.dumps([line["text"], line.get("pair"), gold])


def _shared_rows(
    folders: Sequence[Path], saved: Sequence[Sequence[Saved]], left_some_out: bool
) -> Counter[int]:
    """The runs' rows must be the same, unless one has left out those that its model had seen."""
    first = saved[0][0]
    shared = Counter(first.identities)
    for folder, seeds in zip(folders, saved, strict=True):
        for seed in seeds:
            shared &= Counter(seed.identities)
            sizes = len(first.rows), len(seed.rows)
            needed = min(sizes) / 2 if left_some_out else max(sizes)
            if shared.total() < needed:
                how = "{:,} and {:,} rows".format(*sizes)
                if sizes[0] == sizes[1]:
                    how = "their texts or labels differ"
                advice = f"Train both with the same `data` section, or {ON_A_FILE}"
                if left_some_out:
                    advice = f"Seen rows were left out, so {ON_A_FILE}"
                raise DifferentRows(
                    f"{folders[0]} and {folder} were scored on different rows ({how}), so their "
                    f"scores cannot be compared. {advice}."
                )
    return shared
