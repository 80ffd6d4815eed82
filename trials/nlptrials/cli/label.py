"""`nlptrials label`"""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from typer import Option

from nlptrials import console
from nlptrials.cli.options import Config, Device, Json, Overrides, need_extra
from nlptrials.cli.output import print_json, run_command
from nlptrials.cli.serve import LIBRARIES
from nlptrials.errors import UserError
from nlptrials.serving.limits import KEY_VARIABLE

if TYPE_CHECKING:
    from nlptrials.config.experiment import Experiment
    from nlptrials.labelling.session import Session

DEFAULT_PORT = 8001
DEFAULT_ROWS = 200


@dataclasses.dataclass(frozen=True)
class Outcome:
    session: "Session"
    keys: dict[str, Any]  # Of `data`, to train on the sheet.
    llm: dict[str, int] | None = None


def command(
    config: Config,
    out: Annotated[
        Path, Option(metavar="FILE", help="A .csv or .tsv: your table, with its labels.")
    ],
    overrides: Overrides = None,
    port: Annotated[
        int | None,
        Option(
            "--port", metavar="N", min=0, max=65535, help=f"Default: {DEFAULT_PORT}. 0 takes any."
        ),
    ] = None,
    suspects: Annotated[
        bool, Option("--suspects", help="Go through the labels that are likeliest to be wrong.")
    ] = False,
    llm: Annotated[
        str | None,
        Option(metavar="URL", help="An OpenAI-compatible server labels, in place of the page."),
    ] = None,
    llm_model: Annotated[str | None, Option(metavar="NAME", help="Its model.")] = None,
    rows: Annotated[
        int | None,
        Option(metavar="N", min=1, help=f"How many it is asked in all. Default: {DEFAULT_ROWS}."),
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Label texts on a page, or with an LLM. The same command again goes on."""
    from nlptrials.runs.configs import open_config

    experiment = open_config(config, overrides)
    if llm is None:
        if llm_model or rows:
            raise UserError("--llm-model and --rows apply to an LLM. Give its server: --llm URL.")
        outcome = _by_person(
            experiment, out, device, DEFAULT_PORT if port is None else port, suspects
        )
    elif suspects or port is not None:
        raise UserError("--port and --suspects apply to the page, and --llm takes its place.")
    else:
        outcome = _by_llm(experiment, out, device, llm, llm_model, rows or DEFAULT_ROWS)
    _report(outcome, as_json)
    console.say(f"To train on it: {run_command(config, overrides, outcome.keys)}")


def _by_person(
    experiment: "Experiment", out: Path, device: str, port: int, suspects: bool
) -> Outcome:
    need_extra("This", LIBRARIES, "serve")
    from nlptrials.serving.access import Access
    from nlptrials.serving.server import bound, http_server, listening

    access = Access(os.environ.get(KEY_VARIABLE, "").strip())
    with bound(access, port, "--port") as listener:
        from nlptrials.labelling.server import LabelService
        from nlptrials.labelling.start import open_session

        with open_session(experiment, out, device, suspects=suspects) as (session, keys):
            service = LabelService(session, access)
            server = http_server(service.app, service.limits)
            with listening(server, listener, f"Labelling into {out}"), service.learning():
                server.run([listener])
    return Outcome(session, keys)


def _by_llm(
    experiment: "Experiment", out: Path, device: str, url: str, model: str | None, rows: int
) -> Outcome:
    _check_url(url)
    if not model:
        raise UserError("--llm needs the name of a model on that server: --llm-model NAME.")
    need_extra("This", ("openai",), "llm")
    from nlptrials.io.tables.own_sheets import MODEL
    from nlptrials.labelling.llm import Llm
    from nlptrials.labelling.start import open_session

    llm = Llm(url, model)
    with open_session(experiment, out, device, MODEL + model) as (session, keys):
        try:
            llm.label(session, rows)
        finally:
            tally = llm.tally
            console.say(
                f"{model} labelled {tally.labelled:,} row(s), gave {tally.bad_answers:,} bad "
                f"answer(s) and refused {tally.refused:,} text(s), for {tally.prompt_tokens:,} "
                f"prompt and {tally.completion_tokens:,} completion tokens."
            )
    return Outcome(session, keys, dataclasses.asdict(tally))


def _check_url(url: str) -> None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise UserError(f"--llm is {url!r}. Give the server's URL, such as http://localhost:11434/v1.")


def _report(outcome: Outcome, as_json: bool) -> None:
    from nlptrials.labelling.wording import progress_line, score_lines

    session = outcome.session
    session.assess()
    if not as_json:
        print(progress_line(session), *score_lines(session), sep="\n")
        return
    found = {
        "rows": len(session.sheet.cells.rows),
        "labelled": len(session.answers),
        "score": session.score and dataclasses.asdict(session.score),
        "changed_share": session.changed_share,
    }
    print_json(found | ({"llm": outcome.llm} if outcome.llm else {}))
