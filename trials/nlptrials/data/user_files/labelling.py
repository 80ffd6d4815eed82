"""A file's label cells, the spellings of each label, and the targets that they stand for."""

import collections
import dataclasses
import decimal
import difflib
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import NUMBER, excerpt, fold, listing, tidy

# What a spreadsheet shows where a formula failed.
ERRORS = frozenset({"#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#nv"})
PLACEHOLDERS = frozenset({"na", "n/a", "nan", "null", "-", "?", "\\n", "<na>"})
FASTTEXT_MARK = "__label__"  # It is no part of a name, in a table either, unless the config has it.
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d*)([.,]0{1,2}|\.0+|(\.\d+e[-+]?|e[-+])0?\d)?")
_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "wahr", "vrai"), True),
    **dict.fromkeys(("0", "false", "no", "n", "falsch", "faux"), False),
}
_YAML_BOOLEANS = {"true": ("yes", "on"), "false": ("no", "off")}


@dataclasses.dataclass(frozen=True)
class LabelCells:
    """A file's label cells. Each distinct value is held once, as most rows repeat one."""

    source: str
    columns: list[str]
    values: list[tuple[str, ...]]  # A cell for each label column.
    codes: NDArray[np.int64]  # [rows] Indexes into `values`.
    place: Callable[[int], str]  # Where a value is first seen.
    adds_labels: bool = False  # Whether it may have labels beyond the known ones.

    def only_column(self, kind: str) -> list[str]:
        if len(self.columns) > 1:
            raise UserError(
                f"data.label names {len(self.columns)} columns, and a {kind} model has one "
                "target. Name one, and train a model for each. If they hold 0 or 1, set data.kind "
                "to multi_label."
            )
        return [cells[0] for cells in self.values]


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The target that each distinct value of `LabelCells` stands for."""

    labels: list[str]
    targets: NDArray[Any]  # [values] or [values, labels]
    shown: list[Any]  # As a person would write it. None where there is no label.
    positive_label: str | None = None
    keys: dict[str, Any] = dataclasses.field(default_factory=dict)  # To read later files with.
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


def is_missing(cell: str) -> bool:
    return not (folded := fold(cell)) or folded in ERRORS


def spelled(cell: str) -> str:
    """A label's standard spelling: `1.0` becomes `1`, but `007`, `1.10` and `3E1` stay."""
    name = tidy(cell)
    name = name.removeprefix(FASTTEXT_MARK) or name
    if _WHOLE.fullmatch(plain := fold(name)):
        number = decimal.Decimal(plain.replace(",", "."))
        if number == number.to_integral_value():
            return str(int(number)) if len(plain) < 100 and not plain.startswith("+") else name
    return name


@functools.lru_cache(1024)
def flag(cell: str) -> bool | None:
    return _FLAGS.get(fold(spelled(cell)))


class Vocabulary:
    """The labels, and the spellings that mean each of them."""

    def __init__(
        self, cells: LabelCells, names: Sequence[Iterable[str]], known: Sequence[str] | None
    ) -> None:
        """`names` holds the labels of each of the cells' values. `known` fixes the labels."""
        self.cells = cells
        uses: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self.first_seen: dict[str, int] = {}
        counts = np.bincount(cells.codes, minlength=len(cells.values)).tolist()
        for value, (own, count) in enumerate(zip(names, counts, strict=True)):
            for name in map(spelled, own):
                uses[fold(name)][name] += count
                self.first_seen.setdefault(fold(name), value)
            if len(uses) > limits.LABELS:
                raise UserError(
                    f"{cells.source} has over {limits.LABELS:,} different labels, which is the "
                    "limit. Check data.label, or set data.kind to regression if they are scores."
                )
        self.uses = dict(uses)
        self.fixed = known is not None
        usual = {
            key: max(forms, key=lambda name: (forms[name], name)) for key, forms in uses.items()
        }
        if known is None:
            self.labels = sorted(usual.values(), key=_order)
        else:
            self.labels = [self.respelled(name) for name in known]
        if cells.adds_labels:
            added = usual.keys() - {fold(spelled(name)) for name in self.labels}
            self.labels += sorted((usual[key] for key in added), key=_order)
        self._exact = {spelled(name): index for index, name in enumerate(self.labels)}
        self._folded = {fold(name): index for name, index in reversed(self._exact.items())}
        if len(self._exact) < len(self.labels):
            raise UserError("data.labels names a label twice. Remove one.")

    def respelled(self, name: str) -> str:
        """A name from the config, where YAML has turned a bare `yes` into true."""
        others = () if name in self.uses else _YAML_BOOLEANS.get(name, ())
        forms = next((self.uses[other] for other in others if other in self.uses), None)
        if forms:
            return forms.most_common(1)[0][0]
        return name if name.startswith(FASTTEXT_MARK) else spelled(name)

    def find(self, name: str) -> int | None:
        name = spelled(name)
        return self._exact.get(name, self._folded.get(fold(name)))

    def index(self, name: str, value: int) -> int:
        if (index := self.find(name)) is None:
            raise UserError(
                f"{self.cells.place(value)}: label {excerpt(name)} is not among the training "
                f"labels ({listing(self.labels)}). Fix the row, or list it with all of those in "
                "data.labels, or in data.label_names if you use that. In a test file with one "
                "label a row, data.out_of_scope can name it."
            )
        return index

    def notes(self) -> list[str]:
        merged = [
            " = ".join(map(excerpt, forms))
            for forms in self.uses.values()
            if len(forms) > len(set(map(self.find, forms)))
        ]
        note = f"spellings read as one label: {'; '.join(merged[:5])} (data.labels)"
        return [note] if merged else []

    def warnings(self) -> list[str]:
        """Labels that look like typos or missing values. Setting `data.labels` silences these."""
        counts = {key: forms.total() for key, forms in self.uses.items()}
        found = []
        for key in [] if self.fixed else sorted(counts, key=counts.__getitem__)[:20]:
            place = self.cells.place(self.first_seen[key])
            name = excerpt(next(iter(self.uses[key])))
            larger = [
                other
                for other in counts
                if counts[other] > counts[key] * 5 or (counts[key] == 1 and other != key)
            ]
            if key in PLACEHOLDERS:
                found.append(f"{place}: {name} is a class. If it means no label, empty its cells.")
            elif not re.search(r"\d", key) and (
                near := difflib.get_close_matches(key, larger, 1, 0.86)
            ):
                found.append(
                    f"{place}: {name} is a class of its own. Is it a slip for {excerpt(near[0])}?"
                )
        return found


def _order(name: str) -> tuple[bool, float, str]:
    number = NUMBER.fullmatch(name)
    return not number, float(name.replace(",", ".")) if number else 0.0, name.casefold()
