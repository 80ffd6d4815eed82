"""A validated section of the experiment, whose errors name the key and the fix."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from nlptrials import plugins
from nlptrials.errors import UserError

LARGEST = 2**63 - 1  # Of the integers that NumPy and torch hold.


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _usable_number(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        validated = validate(value)
        if isinstance(value, bool) and type(validated) in (int, float):
            raise ValueError("write a number")
        if type(validated) is int and abs(validated) > LARGEST and info.field_name != "split_seed":
            raise ValueError("no count can be so large. Lower it")
        return validated

    @classmethod
    def parse(cls, where: str, values: Any) -> Self:
        """Validate the map found at the dotted key `where`."""
        if not isinstance(values, Mapping):
            raise UserError(f"{where} must be a map of settings, not {values!r}.")
        cls.refuse_unknown(where, values, cls.model_fields)
        return cls.validated(where, values)

    @classmethod
    def validated(cls, where: str, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").rstrip(".")
            if not first["loc"]:
                raise UserError(f"{where}: {reason}.") from None
            key = str(first["loc"][0])
            given = f" is {values[key]!r}" if key in values else ""
            listed = isinstance(values.get(key), list) and len(first["loc"]) == 1
            if where == "hyperparameters" and listed:
                reason += ". To search several, write {type: categorical, vals: [...]}"
            raise UserError(f"{where}.{key}{given}: {reason}.") from None

    @staticmethod
    def refuse_unknown(where: str, keys: Iterable[str], known: Collection[str]) -> None:
        for key in keys:
            if key not in known:
                raise UserError(f"{where}.{key} is not a setting. {suggest(key, known)}")


def built_in_or_plugged(role: str, name: str | None, ours: Collection[str] = ()) -> str | None:
    """Validate a name, which must be in the registry or among `ours`."""
    if name is None or name in ours or any(each.name == name for each in plugins.entries(role)):
        return name
    known = [*ours, *(each.name for each in plugins.entries(role))]
    raise ValueError(f"{suggest(name, known)} {plugins.HINT}")


def suggest(given: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."
