"""Makes a corpus of the files and shares that the `data` section names."""

import dataclasses
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import DataConfig, Reading
from nlptrials.data.examples import Corpus, Hashes, Ints, Schema
from nlptrials.data.unseen import Earlier, too_few
from nlptrials.data.user_files import splits
from nlptrials.data.user_files.columns import wanted_names
from nlptrials.data.user_files.fair_sample import sample_warnings, with_scorable
from nlptrials.data.user_files.folds import with_folds
from nlptrials.data.user_files.in_progress import read_in_progress
from nlptrials.data.user_files.kinds import allows_several, reader_of
from nlptrials.data.user_files.labelled_file import LabelledFile, read_labelled
from nlptrials.data.user_files.leaks import audit
from nlptrials.data.user_files.order import in_audited_order
from nlptrials.data.user_files.out_of_scope import check_out_of_scope, split_out_of_scope
from nlptrials.data.user_files.remembered import group_in, open_like
from nlptrials.data.user_files.times import read_times
from nlptrials.data.user_files.unseen_shares import unseen_shares
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.opening import open_table
from nlptrials.io.tables.table import Table

HELD_OUT_SHARE = 0.15
ENOUGH_HELD_OUT_ROWS = 5000


def held_out_share(rows: int) -> float:
    """The default share for validation, and the one that `init` writes for the test."""
    return min(HELD_OUT_SHARE, float(f"{ENOUGH_HELD_OUT_ROWS / max(rows, 1):.1g}"))


def open_train(data: DataConfig, cache: Cache) -> AbstractContextManager[Table]:
    assert data.train is not None
    wanted = wanted_names(data.text, data.label, data.group, data.time)
    several = allows_several(data)
    may_lack_labels = data.label_names is not None and data.names_no_label
    return open_table(data.train, data, cache, wanted, may_lack_labels, several, "train")


def read_train(data: DataConfig, cache: Cache) -> LabelledFile:
    extras = data.model_dump(include={"group", "time"}, exclude_none=True)
    with open_train(data, cache) as table:
        train = read_in_progress(table, data, extras)
        if not data.verbatim:
            train = in_audited_order(train, table)
        train = with_scorable(train, table)
    targets = train.examples.gold
    if train.pool is None and (targets == targets[0]).all():
        raise UserError(
            f"{train.source}: every row has the same label, so there is nothing to learn. "
            "Add rows with another, or check data.label."
        )
    return train


def split_corpus(train: LabelledFile, data: DataConfig, cache: Cache, earlier: Earlier) -> Corpus:
    default = held_out_share(len(train.examples))
    # Test rows are drawn first, so that they stay the same when the validation share changes.
    sources = {"test": data.test, "validation": data.validation or default}
    if not train.can_be_scored:
        sources = {name: path for name, path in sources.items() if isinstance(path, str)}
    elif data.fold_count:
        del sources["validation"]
    shares = {name: share for name, share in sources.items() if isinstance(share, float)}
    notes, warnings = list(train.notes), list(train.warnings)
    if data.validation is None and "validation" in shares:
        notes.append(f"{default * 100:g}% of the rows are for validation (data.validation)")
    every = train.examples.text_hashes()
    sides = _sides(train, every, shares, data, notes, warnings)
    side_of = {name: side for side, name in enumerate(shares)}
    seen_rows: dict[str, int] = {}
    if len(earlier.seen.hashes):
        units = train.units(every)
        unseen = unseen_shares(train.examples, units, sides, side_of, earlier, data.split_seed)
        sides, seen_rows = unseen.sides, unseen.seen_rows
        notes += unseen.notes
    sides = _without_companions(train, every, sides, data, notes)
    side_of["train"] = splits.TRAIN
    rows, hashes, examples, outside = {}, {}, train.grouped(), None
    for name in ("train", "validation", "test"):
        if isinstance(path := sources.get(name), str):
            other = read_like(train, path, name, data, cache)
            rows[name] = other.grouped()
            if name == "test" and data.out_of_scope:
                _, rows[name], outside = split_out_of_scope(
                    other.source, other.schema, rows[name], data.out_of_scope
                )
            hashes[name] = rows[name].text_hashes()
            notes += other.notes
            warnings += other.warnings
        elif name == "train" or (name in side_of and side_of[name] in sides):
            own = np.flatnonzero(sides == side_of[name])
            rows[name], hashes[name] = examples.take(own), every[own]
    if not data.include_seen:
        for name, repeated in _repeated(hashes).items():
            seen_rows[name] = seen_rows.get(name, 0) + int(repeated.sum())
            rows[name], hashes[name] = rows[name].where(~repeated), hashes[name][~repeated]
    from_train = [name for name in ("validation", "test") if name in shares]
    from_train += ["validation"] if data.fold_count else []
    corpus = Corpus(
        _remembering_group(train.schema, data),
        train.metric,
        rows["train"],
        rows.get("validation", rows["train"].head(0)),
        rows.get("test"),
        out_of_scope=outside,
        preview=train.preview,
        notes=list(dict.fromkeys(notes)),
        warnings=warnings + audit(train.schema, rows, hashes, train.pool is None).warnings,
        seen_rows=seen_rows,
        pool=train.pool,
        model_labelled=from_train if train.model_labelled and train.can_be_scored else (),
    )
    if not (data.fold_count and train.can_be_scored):
        return corpus
    own, times = sides == splits.TRAIN, None
    if "time" in train.extras:
        times, form = read_times(train.extras["time"], data.time_format)
        times, said = times[own], [*corpus.notes, *_time_notes(form, data)]
        corpus = dataclasses.replace(corpus, notes=list(dict.fromkeys(said)))
    scorable = None if train.scorable is None else train.scorable[own]
    return with_folds(corpus, data, train.units(every)[own], earlier, times, scorable)


def _without_companions(
    train: LabelledFile, hashes: Hashes, sides: Ints, data: DataConfig, notes: list[str]
) -> Ints:
    """A row that may not be scored cannot train either, if its unit or its time is held out."""
    is_held_out = sides != splits.TRAIN
    if train.scorable is None or not is_held_out.any():
        return sides
    units = train.units(hashes)
    is_companion = np.isin(units, units[is_held_out])
    if "time" in train.extras:
        times, _ = read_times(train.extras["time"], data.time_format)
        is_companion |= times >= times[is_held_out].min()
    is_companion &= ~train.scorable
    if is_companion.any():
        notes.append(
            f"{is_companion.sum():,} labelled row(s) are left out, as they are no fair sample and "
            "their group, text or time is held out"
        )
    return np.where(is_companion, splits.LEFT_OUT, sides)


def _repeated(hashes: dict[str, Hashes]) -> dict[str, NDArray[np.bool_]]:
    """For each held-out split, its rows whose text is in an earlier split."""
    found, names = {}, list(hashes)
    for place, name in enumerate(names[1:], 1):
        before = names[:place]
        found[name] = np.isin(hashes[name], np.concatenate([hashes[each] for each in before]))
        count, total = int(found[name].sum()), len(found[name])
        if count == total or (name == "validation" and too_few(total - count, total)):
            raise UserError(
                f"{count:,} of the {total:,} {name} rows are also in {' or '.join(before)}, which "
                f"leaves too few to score. Name a file of other rows in data.{name}, or remove "
                "that key. To score them on purpose, set data.include_seen=true."
            )
    return found


def _remembering_group(schema: Schema, data: DataConfig) -> Schema:
    if data.group is None:
        return schema
    return dataclasses.replace(schema, columns={**schema.columns, "group": data.group})


def in_test_share(train: LabelledFile, data: DataConfig) -> NDArray[np.bool_]:
    """For each of the train file's examples, whether a run holds it out as a test row."""
    shares = {"test": data.test} if isinstance(data.test, float) and train.can_be_scored else {}
    sides = _sides(train, train.examples.text_hashes(), shares, data, [], [])
    return np.asarray(sides != splits.TRAIN)


def read_like(
    train: LabelledFile, path: str, split: str, data: DataConfig, cache: Cache
) -> LabelledFile:
    schema = train.schema
    shared = set(Reading.model_fields) - {"text", "label"}
    given = data.model_dump(include=shared, exclude_none=True)
    if "labels" in schema.columns:  # Its names are numbers, which stand for nothing else.
        given.pop("label_names", None)
    given |= {"kind": schema.kind, "positive_label": schema.positive_label}
    given |= {"labels": list(schema.labels)} if schema.labels else {}
    if split == "test" and data.out_of_scope:
        check_out_of_scope(data.out_of_scope, schema)
        given |= {"labels": [*schema.labels, *data.out_of_scope], "positive_label": None}
    with open_like(path, schema, cache, given, split=split) as (table, keys):
        file = read_labelled(table, keys, group_in(table, data.group), schema.pairs)
        return dataclasses.replace(file, warnings=[*file.warnings, *sample_warnings(table)])


def _sides(
    train: LabelledFile,
    hashes: Hashes,
    shares: dict[str, float],
    data: DataConfig,
    notes: list[str],
    warnings: list[str],
) -> Ints:
    """For each row, the index of its share, or TRAIN. Adds to `notes` and `warnings`."""
    keys = " and ".join(f"data.{key}" for key in train.extras)
    if not shares:
        if keys and not data.fold_count:
            warnings.append(f"No share is held out, so nothing follows {keys}.")
        return np.full(len(hashes), splits.TRAIN)
    if train.scorable is not None and not train.scorable.all():
        sides, fair = np.full(len(hashes), splits.TRAIN), np.flatnonzero(train.scorable)
        sides[fair] = _sides(train.take(fair), hashes[fair], shares, data, notes, warnings)
        return sides
    units = train.units(hashes)
    classes = reader_of(train.schema.kind).classes(train.examples.gold)
    if "time" in train.extras:
        times, form = read_times(train.extras["time"], data.time_format)
        notes += _time_notes(form, data)
        # Without labels, `classes` are only bands of scores, and train need not hold them all.
        kept = classes if train.schema.labels else (classes[0][:0], classes[1][:0])
        sides = splits.by_time(units, times, kept, list(shares.values()))
        warnings += _time_warnings(times, sides == splits.TRAIN)
    else:
        sides = splits.by_class(units, hashes, classes, list(shares.values()), data.split_seed)
    same = "duplicates" if train.together is None else "questions on one context"
    for side, (name, share) in enumerate(shares.items()):
        count = int((sides == side).sum())
        together = listing([same, *(f"rows of one {key}" for key in train.extras)])
        if not count:
            raise UserError(
                f"{train.source}: none of its {len(sides):,} labelled rows can go to {name}, as "
                f"each class keeps a row in train and these stay together: {together}. Add rows, "
                f"or set data.{name} to a file."
            )
        if abs(count - share * len(sides)) > max(2, share * len(sides) / 3):
            warnings.append(
                f"The {name} split has {count / len(sides):.1%} of the rows, not {share:.1%}, as "
                f"each class keeps a row in train and these stay together: {together}."
            )
    return sides


def _time_notes(form: str, data: DataConfig) -> list[str]:
    return [] if data.time_format else [f"each time is read as {form} (data.time_format)"]


def _time_warnings(times: NDArray[np.float64], in_train: NDArray[np.bool_]) -> list[str]:
    undated = int(np.isinf(times).sum())
    late = int((times[in_train] > times[~in_train].min(initial=np.inf)).sum())
    warnings = [f"{undated:,} row(s) have no time, and stay in train."] if undated else []
    if late:
        warnings.append(
            f"{late:,} train row(s) are later than a held-out row: they repeat an earlier text or "
            "group, or are the first of their class."
        )
    return warnings
