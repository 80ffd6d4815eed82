"""What the report, the server's page and the labelling page share: one look, and escaped text."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

POLICY = (  # Of a page that a server sends. It loads nothing, and asks only that server.
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


@functools.cache
def template(file: Path, **filters: Callable[..., Any]) -> jinja2.Template:
    """It escapes all its text, and can include `look.css` and the files beside it."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([file.parent, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(filters)
    return templates.get_template(file.name)
