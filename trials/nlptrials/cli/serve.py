"""`nlptrials serve`"""

import os
from typing import Annotated

from typer import Option

from nlptrials.cli.options import Device, Model, Plugins, Precision, Trust, need_extra
from nlptrials.errors import UserError
from nlptrials.serving.limits import KEY_VARIABLE, Limits

LIBRARIES = ("starlette", "uvicorn", "httptools", "prometheus_client")


def command(
    model: Model,
    host: Annotated[str, Option("--host", metavar="H", help="The address.")] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    no_key: Annotated[
        bool, Option("--no-key", help="Allow an address other than loopback with no API key.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With no key, a name of the server. Repeat it for more."),
    ] = None,
    max_body_bytes: Annotated[
        int, Option(metavar="N", min=1, help="A larger request gets 413.")
    ] = Limits.max_body_bytes,
    max_texts: Annotated[
        int, Option(metavar="N", min=1, help="A request with more texts gets 422.")
    ] = Limits.max_texts,
    max_characters: Annotated[
        int, Option(metavar="N", min=1, help="A longer text for a tagger gets 422.")
    ] = Limits.max_characters,
    max_queue: Annotated[
        int, Option(metavar="N", min=1, help="While so many requests wait, others get 429.")
    ] = Limits.max_queue,
    device: Device = "auto",
    precision: Precision = None,
    trust: Trust = False,
    plugin: Plugins = None,
) -> None:
    """Answer requests over HTTP. Set NLPTRIALS_API_KEY to require a key."""
    need_extra("Serving", LIBRARIES, "serve")
    from nlptrials.loading import load
    from nlptrials.serving.access import Access
    from nlptrials.serving.app import Service
    from nlptrials.serving.server import bound, serve

    key = os.environ.get(KEY_VARIABLE, "").strip()  # A secret's file often ends with a newline.
    limits = Limits(max_body_bytes, max_texts, max_queue, max_characters)
    access = Access(key, host, allow_host or (), open_to_network=no_key)
    with bound(access, port) as listener:
        try:
            predictor = load(model, device, precision=precision, trust=trust, plugins=plugin or ())
        except ModuleNotFoundError as error:
            raise UserError(
                f"{model} needs {error.name}, which is not installed. Install nlptrials with all "
                "its requirements, or serve an ONNX export: nlptrials export --format onnx."
            ) from None
        serve(Service(predictor, model, limits, access), listener)
