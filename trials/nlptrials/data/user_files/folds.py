"""Divides the training rows into `data.folds`. A unit is a set of rows that must stay together."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import DataConfig
from nlptrials.data.examples import Corpus, Examples, Folds, Hashes, Ints, Schema, sampled_rows
from nlptrials.data.unseen import Earlier, too_few
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.data.user_files.splits import shuffled_units
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing

Times = NDArray[np.float64]


def with_folds(
    corpus: Corpus,
    data: DataConfig,
    units: Ints,
    earlier: Earlier,
    times: Times | None = None,
    scorable: NDArray[np.bool_] | None = None,
) -> Corpus:
    """The corpus with its folds. The arrays have an entry for each training row."""
    assert data.fold_count
    kept = sampled_rows(len(corpus.train), data.max_train_rows, data.split_seed)
    train, units = corpus.train.take(kept), np.unique(units[kept], return_inverse=True)[1]
    # No fold scores a seen row, or an unfair one. It trains each that does not score its unit.
    fair = np.ones(len(train), np.bool_) if scorable is None else scorable[kept]
    unseen = fair & ~earlier.in_units(train, units)
    new, numbers, usual = train.where(unseen), np.zeros(len(train), np.int64), int(fair.sum())
    if too_few(len(new), usual):
        raise earlier.refusal(len(new), usual, "training")
    new_units = np.unique(units[unseen], return_inverse=True)[1]
    if times is None:
        hashes, classes = new.text_hashes(), reader_of(corpus.schema.kind).classes(new.gold)
        numbers[unseen] = by_class(new_units, hashes, classes, data.fold_count, data.split_seed)
    else:
        numbers[unseen] = by_time(new_units, times[kept][unseen], data.fold_count)
    homes = np.zeros(len(train), np.int64)
    homes[units[unseen]] = numbers[unseen]
    homes = homes[units]
    if times is not None:  # An unfair row trains only the folds that begin after it.
        own = times[kept]
        starts = [own[numbers == number].min() for number in range(1, data.fold_count + 1)]
        homes[~fair] = np.maximum(homes, np.searchsorted(starts, own, "right"))[~fair]
    folds = Folds(data.fold_count, numbers, forward=times is not None, of_units=homes)
    warnings = _size_warnings(folds)
    if corpus.pool is None:
        warnings += _class_warnings(corpus.schema, train, folds)
    if times is not None:
        of_new = dataclasses.replace(folds, of_rows=numbers[unseen], of_units=None)
        warnings += _time_warnings(of_new, times[kept][unseen])
    unused = [key for key in ("validation", "holdout") if getattr(data, key)]
    notes = [f"the folds take the place of data.{key}, which is not used" for key in unused]
    return dataclasses.replace(
        corpus,
        train=train,
        validation=train.take(np.flatnonzero(numbers)),
        folds=folds,
        seen_rows={**corpus.seen_rows, "validation": usual - len(new)},
        notes=[*corpus.notes, *notes],
        warnings=[*corpus.warnings, *warnings],
    )


def by_class(units: Ints, hashes: Hashes, classes: tuple[Ints, ...], count: int, seed: int) -> Ints:
    """Each row's fold, from 1. A unit goes to the fold that has the least of its classes so far."""
    from scipy.sparse import csr_array

    rows, labels = classes
    sizes, totals = np.bincount(units), np.bincount(labels)
    if len(sizes) < count:
        raise _too_few(count, len(sizes), "sets of rows that stay together (duplicates, a group)")
    members = csr_array((np.ones(len(rows)), (units[rows], labels)), (len(sizes), len(totals)))
    rarest = np.full(len(sizes), len(totals))
    np.minimum.at(rarest, units[rows], np.argsort(np.argsort(totals, kind="stable"))[labels])
    order = shuffled_units(units, hashes, seed)
    # Large units and rare classes go first, as the others can still even the folds out.
    order = order[np.lexsort((rarest[order], -sizes[order]))]
    class_shares, row_shares = np.zeros((len(totals), count)), np.zeros(count)
    numbers = np.zeros(len(sizes), np.int64)
    for unit in order:
        entries = slice(members.indptr[unit], members.indptr[unit + 1])
        own, amounts = members.indices[entries], members.data[entries]
        fold = np.argmin(amounts @ class_shares[own] + sizes[unit] * row_shares)
        class_shares[own, fold] += amounts / totals[own]
        row_shares[fold] += sizes[unit] / len(units)
        numbers[unit] = fold + 1
    return numbers[units]


def by_time(units: Ints, times: Times, count: int) -> Ints:
    """Each row's period, from 0 to `count`. A unit has its earliest time. Ties stay together."""
    began = np.full(units.max() + 1, np.inf)
    np.minimum.at(began, units, times)
    _, moments, sizes = np.unique(began[units], return_inverse=True, return_counts=True)
    if len(sizes) <= count:
        raise _too_few(count, len(sizes) - 1, "times after the earliest (data.time)")
    ends, cuts = np.cumsum(sizes), [-1]
    for later in range(count, 0, -1):  # Each period takes an equal share of what is left.
        done = ends[cuts[-1]] if cuts[-1] >= 0 else 0
        nearest = np.argmin(np.abs(ends - done - (len(units) - done) / (later + 1)))
        cuts.append(int(np.clip(nearest, cuts[-1] + 1, len(sizes) - 1 - later)))
    return np.searchsorted(cuts[1:], moments)


def _too_few(count: int, most: int, what: str) -> UserError:
    fix = f"Set data.folds to {most} or less" if most > 1 else "Add rows, or remove data.folds"
    return UserError(f"data.folds is {count}, and the training rows have {most} {what}. {fix}.")


def _size_warnings(folds: Folds) -> list[str]:
    sizes = np.bincount(folds.of_rows)[1:]
    if sizes.max() <= 2 * sizes.min():
        return []
    return [
        f"The folds have from {sizes.min():,} to {sizes.max():,} rows, as duplicates and the rows "
        "of one group or time stay together."
    ]


def _class_warnings(schema: Schema, train: Examples, folds: Folds) -> list[str]:
    reader = reader_of(schema.kind)
    rows, labels = reader.classes(train.gold)
    unseen: set[int] = set()
    for number in folds.numbers if schema.labels else ():
        trained, scored = (labels[np.isin(rows, side)] for side in folds.split(number))
        unseen.update(np.setdiff1d(scored, trained).tolist())
    if not unseen:
        return []
    every = reader.class_names(train.gold) if reader.class_names else schema.labels
    names = listing([every[label] for label in sorted(unseen)])
    return [f"Classes that a fold scores with no row to train on, and so gets wrong: {names}."]


def _time_warnings(folds: Folds, times: Times) -> list[str]:
    late = np.zeros(len(times), np.bool_)
    for trained, scored in map(folds.split, folds.numbers):
        late[trained] |= times[trained] > times[scored].min()
    if not late.any():
        return []
    return [
        f"{late.sum():,} row(s) train a fold that scores earlier ones: they repeat an earlier "
        "text or group."
    ]
