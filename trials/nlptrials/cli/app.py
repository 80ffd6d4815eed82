"""The `nlptrials` command. Each command imports its heavy modules only when it runs."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from nlptrials import garbage, plugins
from nlptrials.errors import Interrupted, RunFailed, UserError
from nlptrials.version import __version__

COMMANDS = (
    *("run", "check", "init", "evaluate", "predict", "export", "compare"),
    *("audit", "label", "serve", "bundle", "collect", "list"),
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    app.command(name)(importlib.import_module(f"nlptrials.cli.{name}").command)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Fine-tune text models from one experiment YAML."""
    if version:
        print(f"nlptrials {__version__}")
        raise typer.Exit


def exit_code(work: Callable[[], object]) -> int:
    """Run `work` and return the exit code. Expected errors are printed without a traceback."""
    try:
        work()
    except SystemExit as done:
        return int(done.code or 0)
    except Interrupted as stop:
        return 128 + stop.signal
    except (UserError, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments`, it is the process's own command."""
    if arguments is None:
        garbage.collect_less_often()
    code = exit_code(lambda: app(arguments, prog_name="nlptrials"))
    if arguments is None and not plugins.any_has_run():  # Ours close their files.
        garbage.skip_collecting_at_exit()
    return code
