"""Reads a list or a map that a cell spells out, as JSON or as Python and NumPy print it."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

_TOKEN = re.compile(
    r"""[\s,]*(?:
        (?P<value>'(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | -?\d+\.?\d*(?:e[-+]?\d+)?
            | None | True | False)
      | (?P<mark>[\[\]{}:])
      | array\( | dtype=(?:\w+|'[^']*') | \)
    )""",
    re.VERBOSE,
)


def parsed(cell: Any) -> Any:
    """The list or map, or else the cell as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    for as_json in (str, _printed_as_json):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            return json.loads(as_json(cell.strip()))
    return cell


def _printed_as_json(text: str) -> str:
    """NumPy puts no commas between items, so Python's own parser would join two texts."""
    parts, at = ["["], 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError(text[at])
        at, part = token.end(), token["mark"]
        if token["value"]:
            with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
                part = json.dumps(ast.literal_eval(token["value"]))
        if part:
            follows_an_item = parts[-1] not in ("[", "{", ":") and part not in ("]", "}", ":")
            parts += [",", part] if follows_an_item else [part]
    return "".join(parts[1:])
