"""Plug-in classes and metric functions that a Python caller puts in a config in place of names."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from nlptrials import plugins
from nlptrials.config.document import Document, override
from nlptrials.config.searcher import smaller_is_better
from nlptrials.errors import UserError

ROLES = {
    "hyperparameters.model_type": "family",
    "hyperparameters.head": "head",
    "hyperparameters.loss": "loss",
    "hyperparameters.trial": "trial",
    "data.kind": "task",
    "data.task": "benchmark",
}
LISTED, METRIC = "hyperparameters.plugins", "searcher.metric"


def take_objects(document: Mapping[str, Any]) -> tuple[Document, list[Any]]:
    """The document with each class and function replaced by its name, and those objects."""
    objects, names = [], {}
    for key, role in ROLES.items():
        if callable(given := _value(document, key)):
            if getattr(given, "role", None) != role:
                raise UserError(f"{key} is {given!r}. Give a name, or the class of a {role}.")
            objects.append(given)
            names[key] = plugins.checked(given).name
    listed = _value(document, LISTED)
    listed = listed if isinstance(listed, list | tuple) else [listed]
    if any(map(_is_object, listed)):
        objects += filter(_is_object, listed)
        names[LISTED] = [each for each in listed if not _is_object(each)] or None
    if callable(function := _value(document, METRIC)):
        objects.append(function)
        names |= _searched(function, _value(document, "searcher.smaller_is_better"))
    return override(document, names), objects


def in_use(objects: Sequence[Any]) -> AbstractContextManager[None]:
    """A context in which the functions are metrics. The classes stay loaded, as a file's do."""
    classes = [each for each in objects if isinstance(each, type | plugins.Plugin)]
    functions: dict[str, Any] = {}
    for function in (each for each in objects if each not in classes):
        if functions.setdefault(name := metric_name(function), function) is not function:
            raise UserError(f"Two metric functions are called {name}. Rename one.")
    return plugins.passed([plugins.checked(each) for each in classes], functions)


def name_of(given: Any) -> str:
    if isinstance(given, functools.partial) and not hasattr(given, "__name__"):
        return name_of(given.func)
    return str(getattr(given, "__name__", type(given).__name__))


def metric_name(function: Callable[..., Any]) -> str:
    """A metric's first word says which way is better, so `hamming_loss` is `loss_hamming`."""
    name = name_of(function).strip("<>")
    return name if smaller_is_better(name) else re.sub(r"(.+)_(loss|error)$", r"\2_\1", name)


def _searched(function: Callable[..., Any], smaller: Any) -> dict[str, Any]:
    name = metric_name(function)
    if smaller and not smaller_is_better(name):
        raise UserError(
            f"searcher.smaller_is_better is true, and a metric called {name} is better when "
            f"higher. Set it to false, or rename the function to {name}_error."
        )
    return {METRIC: name, "searcher.smaller_is_better": smaller_is_better(name)}


def _is_object(given: Any) -> bool:
    return callable(given) or isinstance(given, plugins.Plugin)


def _value(document: Mapping[str, Any], dotted: str) -> Any:
    section, key = dotted.split(".")
    return document[section].get(key) if isinstance(document.get(section), Mapping) else None
