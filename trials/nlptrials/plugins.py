"""The registry of families, tasks and whatever else a plug-in can add.

Each is an entry of a module's PLUGINS list. The module is one of ours, or one that a config, a flag
or an installed package names. A model's files never name one.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from nlptrials import console
from nlptrials.errors import UserError

# Imported in this order, and only as far as a look-up needs. The BiLSTM's file imports torch.
BUILT_IN = {
    "family": (
        "nlptrials.families.bert",
        "nlptrials.families.roberta",
        "nlptrials.families.distilbert",
        "nlptrials.families.xlnet",
        "nlptrials.families.electra",
        "nlptrials.families.modernbert",
        "nlptrials.families.camembert",
        "nlptrials.families.longformer",
        "nlptrials.families.mpnet",
        "nlptrials.families.lstm",
    ),
    # A file of no stated kind is offered to the last of these first.
    "task": (
        "nlptrials.tasks.classification.task",
        "nlptrials.tasks.regression.task",
        "nlptrials.tasks.multi_label.task",
        "nlptrials.tasks.question_answering.task",
        "nlptrials.tasks.token_classification.task",
    ),
    "callback": ("nlptrials.training.tracking.callback",),
}
ENTRY_POINTS = "nlptrials.plugins"
KINDS = (
    "subclasses of Family, Head, Loss, Task, Benchmark, Callback or a trial class, "
    "each with a `name` of its own"
)
HINT = "If it is a plug-in's, name its file in hyperparameters.plugins, or with --plugin."

_named: dict[tuple[str, str], Any] = {}  # By role and name.
shipped: dict[str, bytes] = {}  # On a cluster's worker: each file's source, as it was submitted.
_modules: dict[type, str] = {}  # The file or module that each was loaded from.
_has_run = False
functions: dict[str, Callable[..., Any]] = {}  # By name: the metrics that were passed to `run`.
_passed: list[Any] = []  # The classes and functions that were passed to `run`.


class Plugin:
    role: ClassVar[str]  # family, head, loss, task, trial, benchmark or callback
    name: ClassVar[str]
    description: ClassVar[str] = ""
    # Hyperparameters of its own, each of its default's type, and other defaults for ours.
    defaults: ClassVar[Mapping[str, Any]] = {}


def load(modules: Iterable[str | os.PathLike[str] | type]) -> None:
    """Import plug-ins, each named by its .py file or its module. A class is taken as it is."""
    for module in modules:
        if not isinstance(module, str | os.PathLike):
            given = checked(module)
            _refuse_built_in_name(given)
            _named[given.role, given.name] = given
            continue
        name = os.path.expanduser(module)
        classes = _classes(name)
        _named.update(classes)
        place = os.path.abspath(name) if name.endswith(".py") else name
        _modules.update(dict.fromkeys(classes.values(), place))


def any_has_run() -> bool:
    """Whether this process has imported a user's code."""
    return _has_run


def checked(given: Any) -> Any:
    if not _is_plugin(given):
        raise UserError(f"{given!r} is not a plug-in. Give the class itself, one of the {KINDS}.")
    return given


@contextlib.contextmanager
def passed(classes: list[type], metrics: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Use the objects that a caller has passed in place of names."""
    load(classes)
    functions.update(metrics)
    _passed.extend([*classes, *metrics.values()])
    try:
        yield
    finally:
        functions.clear()
        _passed.clear()


def digest(modules: Iterable[str] | None) -> str | None:
    """A hash of those plug-ins that are files."""
    if not modules:
        return None
    code = [_source(module) for module in modules if module.endswith(".py")]
    return hashlib.sha256(b"".join(code)).hexdigest()


def objects_digest() -> str:
    """A hash of the classes and functions that were passed in place of names, or ''."""
    if not _passed:
        return ""
    return hashlib.sha256(repr([_code_of(each) for each in _passed]).encode()).hexdigest()


def _code_of(given: Any) -> Any:
    """A notebook keeps the source of a method, but not of its class."""
    if isinstance(given, type):
        own = vars(given).items()  # Python's own entries hold the class's line and module.
        return {name: _code_of(v) for name, v in own if callable(v) or not name.startswith("__")}
    if isinstance(given, functools.partial):
        return _code_of(given.func), given.args, given.keywords
    if isinstance(given, str | int | float):
        return given
    try:
        return inspect.getsource(given)
    except (OSError, TypeError):  # It is no function, or was typed at a prompt.
        return None


def modules_of(parts: Iterable[object]) -> list[str | type]:
    """What `load` takes to bring back the plug-ins among these objects."""
    classes = [type(part) for part in parts]
    return [_modules.get(c, c) for c in classes if c in _modules or c in _named.values()]


def built_in(role: str) -> Iterator[Any]:
    for module in BUILT_IN.get(role, ()):
        yield from importlib.import_module(module).PLUGINS


def of_role(role: str) -> dict[str, Any]:
    """What plug-ins have added, by name."""
    return {name: found for (own, name), found in (_installed() | _named).items() if own == role}


def entries(role: str) -> Iterator[Any]:
    """Ours come first, as installed plug-ins are slow to import."""
    yield from built_in(role)
    yield from of_role(role).values()


def find(role: str, name: str) -> Any:
    for entry in entries(role):
        if entry.name == name:
            return entry
    raise UserError(f"There is no {role} called {name!r}. {HINT}")


def declared() -> dict[str, Any]:
    """Every plug-in's hyperparameters, with their defaults."""
    return {k: v for each in (_installed() | _named).values() for k, v in each.defaults.items()}


def settings_of(plugin: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """A plug-in sees only the hyperparameters that it declares, and they are saved with it."""
    return {key: values.get(key, default) for key, default in plugin.defaults.items()}


@functools.cache
def _installed() -> dict[tuple[str, str], Any]:
    found = {}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            found.update(_classes(entry.module))
        except UserError as error:  # One broken package must not stop every run.
            console.warn(str(error))
    return found


def _classes(module: str) -> dict[tuple[str, str], Any]:
    global _has_run
    if module.endswith(".py") and not (module in shipped or os.path.isfile(module)):
        raise UserError(f"The plug-in {module} is not a file. Put it beside the config.")
    _has_run = True
    try:
        opened = _run(module) if module.endswith(".py") else importlib.import_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == module]
        raise UserError(
            f"The plug-in {module}{''.join(lines[-1:])} cannot be imported: {error!r}. "
            "Name a .py file or an installed module, and correct any fault in it."
        ) from error
    listed = getattr(opened, "PLUGINS", None)
    if not isinstance(listed, list | tuple) or not all(map(_is_plugin, listed)):
        raise UserError(f"The plug-in {module} must end with PLUGINS = [...]: a list of {KINDS}.")
    for each in listed:
        _refuse_built_in_name(each)
    return {(each.role, each.name): each for each in listed}


def _refuse_built_in_name(plugin: Any) -> None:
    if any(ours.name == plugin.name for ours in built_in(plugin.role)):
        raise name_taken(plugin.role, plugin.name)


def name_taken(role: str, name: str) -> UserError:
    return UserError(f"There is a built-in {role} called {name}. Rename the plug-in's.")


def _is_plugin(given: Any) -> bool:
    return isinstance(given, type) and issubclass(given, Plugin) and "name" in vars(given)


def _source(file: str) -> bytes:
    return shipped[file] if file in shipped else Path(file).read_bytes()


def _run(file: str) -> ModuleType:
    """Import a file, and do so again once it has been edited, as a notebook needs."""
    source = _source(file)
    name = f"nlptrials_plugin_{hashlib.sha256(source).hexdigest()[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = os.path.realpath(file)
        try:
            exec(compile(source, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
