"""Reads and writes an experiment's YAML, and applies KEY=VALUE overrides to it."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from nlptrials.errors import UserError
from nlptrials.files import guess_encoding

Document = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # After aliases are expanded.

_TAG = "tag:yaml.org,2002:"
_EXPONENT = (f"{_TAG}float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789"))


class _Loader(yaml.SafeLoader):
    """Reads `2e-5` as a number, as Determined's master does, and refuses a repeated key."""

    depth = 0
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in resolvers if tag != f"{_TAG}timestamp"]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: Any) -> Any:
        pending, seen = [(node, 0)], 0
        while pending:
            item, depth = pending.pop()
            seen += 1
            if seen > MAX_VALUES or depth > MAX_DEPTH:
                raise yaml.YAMLError(f"it expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
            if isinstance(item, yaml.SequenceNode):
                pending += [(child, depth + 1) for child in item.value]
            elif isinstance(item, yaml.MappingNode):
                _refuse_repeated_keys(item)
                pending += [(child, depth + 1) for pair in item.value for child in pair]
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """Quotes text that `_Loader` would read as a number."""


_Loader.add_implicit_resolver(*_EXPONENT)
_Dumper.add_implicit_resolver(*_EXPONENT)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} sets {key.value} again")
            seen.add(key.value)


def _parse(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        pasted = " It holds no-break spaces: retype them." if "\u00a0" in text else ""
        raise UserError(
            f"{source}{line}: not valid YAML: {error.problem}.{pasted} "
            "Indent with spaces, and quote text that holds a colon or starts with a symbol."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source} cannot be read as YAML: {error}. Correct it.") from None


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"{path}: {error.strerror}. Name an experiment YAML; `nlptrials init` writes one."
        ) from None
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, too large for a config. Name an experiment YAML.")
    document = _parse(raw.decode(guess_encoding(raw) or "utf-8", "replace"), path)
    if not isinstance(document, dict):
        raise UserError(
            f"{path} is not an experiment: it has no `data:` section. "
            "`nlptrials init FILE` writes an experiment for a data file."
        )
    return document


def dump_document(document: Mapping[str, Any]) -> str:
    return yaml.dump(dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def override(document: Mapping[str, Any], overrides: Overrides) -> Document:
    """Return a copy of the document with dotted keys replaced."""
    if isinstance(overrides, str):
        overrides = [overrides]
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
    result = dict(document)
    for dotted, value in pairs:
        *parents, last = dotted.split(".")
        section = result
        for name in parents:
            child = section.get(name)
            if not isinstance(child, Mapping | None):
                raise UserError(f"Cannot set {dotted}: {name} is not a map. Set {name} as a whole.")
            section[name] = dict(child or {})
            section = section[name]
        section[last] = value
    return {key: _plain(value) for key, value in result.items()}


def _plain(value: Any) -> Any:
    """A Python caller may give paths and NumPy's values, which YAML cannot write."""
    if type(value) is dict:
        return {_plain(key): _plain(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if type(value).__module__ == "numpy" else value


def _split(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not (key and equals):
        raise UserError(f"{assignment!r} is not an override. Write hyperparameters.epochs=2.")
    if len(value) == 1 and value in "#|,:=@*&!%>":  # A separator, which YAML reads as its syntax.
        return key, value
    return key, _parse(value, f"The value of {key}")
