"""Rasa's NLU data in YAML, with a row for each example of an intent."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.table import Remarks, Row, Table

_NLU = re.compile(r"^nlu:\s*(#.*)?$", re.MULTILINE)
# [Oslo](city), [Oslo]{"entity": "city"}, or a list of the latter.
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{(?:[^{}]|\{[^{}]*\})+\}|\[\s*\{[^\[\]]+\])")


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so an intent may be called `no`."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # Aliases let a small file hold a huge table.
            mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=mark)
        return super().compose_node(parent, index)


def is_rasa(start: str) -> bool:
    first = next((line for line in start.splitlines() if line.strip() and line[0] != "#"), "")
    return bool(_NLU.search(start) and re.match(r"---|\w+:(\s|$)", first))


def read_rasa(path: Path, source: str, encoding: str) -> Table:
    examples: list[tuple[int, str | None, str]] = []
    for document in _documents(path, source, encoding):
        for section in _values(document, "nlu"):
            for item in section.value if isinstance(section, yaml.SequenceNode) else ():
                examples += _examples(item, source)
    if not examples:
        raise UserError(f"{source} has no examples of an intent under `nlu`. Name Rasa's nlu.yml.")

    def read(remarks: Remarks) -> Iterator[Row]:
        for line, text, intent in examples:
            if text is None:
                remarks.add("does not start with a dash, so is left out, as in Rasa.", line)
            else:
                yield line, [_ENTITY.sub(r"\1", text).strip(), intent]

    return Table(source, ["text", "intent"], read, notes=["Rasa's format"], label_columns=[1])


def _documents(path: Path, source: str, encoding: str) -> list[yaml.Node]:
    with path.open(encoding=encoding) as file:
        text = file.read(limits.YAML_CHARACTERS + 1)
    if len(text) > limits.YAML_CHARACTERS:
        raise UserError(
            f"{source} is over {limits.YAML_CHARACTERS:,} characters long, which is the limit for "
            "YAML. Save its examples and intents as CSV."
        )
    try:
        return list(yaml.compose_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{source}, line {line}: cannot be read as Rasa's YAML: {error.problem}. Correct it, "
            "or set data.format if the file is in another form."
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{source} cannot be read as Rasa's YAML: {error}. Correct it.") from None


def _values(node: yaml.Node, key: str) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return []
    return [value for name, value in node.value if name.value == key]


def _examples(item: yaml.Node, source: str) -> Iterator[tuple[int, str | None, str]]:
    """Each example's line, text and intent. A line that is no example has no text."""
    if any(_values(item, key) for key in ("synonym", "regex", "lookup")):
        return
    match _values(item, "intent"), _values(item, "examples"):
        case [yaml.ScalarNode(value=intent)], [yaml.ScalarNode(style="|") as block]:
            for line, written in enumerate(block.value.split("\n"), block.start_mark.line + 2):
                example = written.strip()
                if example.startswith("-"):
                    yield line, example[1:], intent
                elif example and not example.startswith("#"):
                    yield line, None, intent
        case [yaml.ScalarNode(value=intent)], [yaml.SequenceNode(value=listed)]:
            for entry in listed:
                text = [*_values(entry, "text"), entry][0]
                if not isinstance(text, yaml.ScalarNode):
                    raise _not_an_intent(entry, source)
                yield entry.start_mark.line + 1, text.value, intent
        case [yaml.ScalarNode()], [] | [yaml.ScalarNode(value="")]:
            pass  # It has no examples yet.
        case _:
            raise _not_an_intent(item, source)


def _not_an_intent(node: yaml.Node, source: str) -> UserError:
    return UserError(
        f"{source}, line {node.start_mark.line + 1}: not in Rasa's form. Write `- intent: NAME`, "
        "below it `examples: |`, and then each example on a line that starts with a dash."
    )
