"""Splits rows into train and held-out shares. A unit is a set of rows that must stay together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.examples import Hashes, Ints

TRAIN, LEFT_OUT = -1, -2


def units_of(hashes: Hashes, groups: Ints | None) -> Ints:
    """Each row's unit. Rows with the same text or group share one; a negative group is no group."""
    texts: Ints = np.unique(hashes, return_inverse=True)[1]
    if groups is None or not len(texts):
        return texts
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    linked, count = groups >= 0, int(texts.max()) + 1
    nodes = count + int(groups.max()) + 1
    # With wider indices, SciPy 1.11 prints an error and finds one component.
    edges = (texts[linked].astype(np.int32), (count + groups[linked]).astype(np.int32))
    graph = coo_array((np.ones(linked.sum(), np.bool_), edges), shape=(nodes, nodes))
    return np.unique(connected_components(graph, directed=False)[1][texts], return_inverse=True)[1]


def shuffled_units(units: Ints, hashes: Hashes, seed: int) -> Ints:
    """The order comes from the texts, so sorting the file does not change a split."""
    unit_hashes = np.zeros(units.max() + 1, np.uint64)
    np.maximum.at(unit_hashes, units, hashes)
    return np.argsort(_mixed(unit_hashes, seed), kind="stable")


def shuffled_texts(hashes: Hashes, seed: int) -> Ints:
    """The first row of each distinct text, in an order that comes from the texts."""
    distinct, firsts = np.unique(hashes, return_index=True)
    return firsts[np.argsort(_mixed(distinct, seed), kind="stable")]


def by_class(
    units: Ints, hashes: Hashes, classes: tuple[Ints, ...], shares: Sequence[float], seed: int
) -> Ints:
    """For each row, the index of its share, or TRAIN. Each share has the classes in proportion."""
    rows, labels = classes
    sizes = np.bincount(units)
    order = shuffled_units(units, hashes, seed)
    # A unit counts as its rarest class, and the rarest classes are split first.
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, units[rows], rarity[labels])
    free = _free(order, units, classes)
    order = order[np.argsort(strata[order], kind="stable")]
    members = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    sides = np.full(len(sizes), TRAIN)
    for side, share in enumerate(shares):
        owed = 0.0  # Rows still to hold out. Carried over, so that rounding does not add up.
        for stratum in members:
            owed += share * sizes[stratum].sum()
            for unit in stratum[free[stratum]]:
                if owed < 0.5:
                    break
                if sizes[unit] <= max(1, 1.5 * owed):
                    sides[unit], free[unit], owed = side, False, owed - sizes[unit]
        if side not in sides and free.any():
            unit = np.flatnonzero(free)[np.argmin(sizes[free])]
            sides[unit], free[unit] = side, False
    return sides[units]


def by_time(
    units: Ints, times: NDArray[np.float64], classes: tuple[Ints, ...], shares: Sequence[float]
) -> Ints:
    """As `by_class`, but the first share takes the latest rows. A unit's time is its earliest."""
    sizes = np.bincount(units)
    began = np.full(len(sizes), np.inf)
    np.minimum.at(began, units, times)
    order = np.argsort(-began, kind="stable")
    order = order[_free(order, units, classes)[order] & np.isfinite(began[order])]
    sides = np.full(len(sizes), TRAIN)
    for side, share in enumerate(shares):
        # Rows with the same time stay in one split.
        cuts = np.flatnonzero(np.diff(began[order], append=-np.inf)) + 1
        cuts = cuts[began[order][cuts - 1] > began.min()]
        if len(cuts):
            held = np.cumsum(sizes[order])[cuts - 1]
            cut = cuts[np.argmin(np.abs(held - share * len(units)))]
            sides[order[:cut]], order = side, order[cut:]
    return sides[units]


def _free(order: Ints, units: Ints, classes: tuple[Ints, ...]) -> NDArray[np.bool_]:
    """Which units may be held out: all but the last of each class, so that train has them all."""
    rows, labels = classes
    last = np.full(labels.max(initial=0) + 1, -1)
    np.maximum.at(last, labels, np.argsort(order)[units[rows]])
    free = np.ones(len(order), np.bool_)
    free[order[last[last >= 0]]] = False
    return free


def _mixed(hashes: Hashes, seed: int) -> Hashes:
    """SplitMix64's finaliser: another seed gives an unrelated order."""
    bits = hashes + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
