"""A searched hyperparameter, with the meaning that Determined gives it."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from nlptrials.config.section import Section

NEEDS = {
    "int": ("minval", "maxval"),
    "double": ("minval", "maxval"),
    "log": ("minval", "maxval", "base"),
    "categorical": ("vals",),
}


class Range(Section):
    """One searched hyperparameter."""

    type: Literal["int", "double", "log", "categorical"]
    minval: int | float | None = None
    maxval: int | float | None = None
    base: PositiveFloat | None = None
    count: Annotated[int, Field(ge=1, le=100_000)] | None = None
    vals: list[Any] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = NEEDS[self.type]
        allowed = {"type", *needs} if self.type == "categorical" else {"type", "count", *needs}
        given = self.model_dump(exclude_none=True)
        if missing := [key for key in needs if given.get(key) in (None, [])]:
            raise ValueError(f"a range of type {self.type} needs {' and '.join(missing)}")
        if extra := [key for key in given if key not in allowed]:
            raise ValueError(f"a range of type {self.type} has no {extra[0]}. Remove it")
        if self.type != "categorical":
            self._check_bounds()
        return self

    def _check_bounds(self) -> None:
        low, high = self.bounds
        if low >= high:
            raise ValueError(f"minval ({low}) must be less than maxval ({high})")
        if self.type == "int" and (low % 1 or high % 1):
            raise ValueError("an int range has whole bounds. For fractions, write type: double")
        if self.base is None:
            return
        if self.base == 1:
            raise ValueError("every power of 1 is 1. Write base: 10")
        # The commonest slip: 1e-5 to 1e-3 as bounds would search learning rates just above 1.
        if low > 0 and high < 0.2:
            low, high = sorted(math.log(end, self.base) for end in (low, high))
            raise ValueError(
                "the bounds of a log range are exponents, not values. "
                f"Write minval: {low:.4g}, maxval: {high:.4g}"
            )
        try:
            self.examples()
        except OverflowError:
            raise ValueError("the bounds of a log range are exponents. Lower them") from None

    @property
    def bounds(self) -> tuple[float, float]:
        """For a log range, these are exponents."""
        assert self.minval is not None and self.maxval is not None, "choices have no bounds"
        return self.minval, self.maxval

    def at(self, position: float) -> Any:
        """The value at a position between the bounds, or at an index of the choices."""
        if self.vals is not None:
            return self.vals[int(position)]
        if self.type == "int":
            # Go rounds half away from zero, and Python to the even neighbour.
            whole = isinstance(position, int)
            return position if whole else math.trunc(position + math.copysign(0.5, position))
        return float(position if self.base is None else self.base**position)

    def position_of(self, value: Any) -> float | None:
        """The reverse of `at`. None if the range does not hold the value."""
        if self.vals is not None:
            return self.vals.index(value) if value in self.vals else None
        if not isinstance(value, int | float) or (self.base and value <= 0):
            return None
        if self.type == "int" and value % 1:
            return None
        position = math.log(value, self.base) if self.base else value
        low, high = self.bounds
        inside = min(max(position, low), high)
        return inside if math.isclose(position, inside) else None

    def grid_keys(self) -> list[str]:
        return [value_key(self.at(position)) for position in self.grid()]

    def grid(self) -> list[float]:
        """The positions that a grid search visits."""
        if self.vals is not None:
            return list(range(len(self.vals)))
        low, high = self.bounds
        count = self.count or 1
        if self.type == "int":
            count = min(count, int(high - low) + 1)
        if count == 1:
            return [(low + high) / 2]
        return [*(low + i * (high - low) / (count - 1) for i in range(count - 1)), high]

    def examples(self) -> list[Any]:
        """Values to validate before any trial runs: each choice, or both ends and one between."""
        if self.vals is not None:
            return self.vals
        low, high = self.bounds
        # Whole ends do not make a double range fit a whole setting, so one point is a fraction.
        between = self.grid()[1:3] if self.count else [low + (high - low) / math.pi]
        return [self.at(position) for position in (low, high, *between)]


def value_key(value: Any) -> str:
    """Equal for one value, though grids of other counts compute its last digits otherwise."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return json.dumps(value, sort_keys=True)


def map_values(setting: Any, change: Callable[[Any], Any]) -> Any:
    """Change a hyperparameter's value, whether it is plain, a `const` or a search's list."""
    if isinstance(setting, Mapping):
        return {key: map_values(v, change) if "val" in key else v for key, v in setting.items()}
    if isinstance(setting, list):
        return [map_values(item, change) for item in setting]
    return None if setting is None else change(setting)
