"""Listens on an address, and serves until a signal comes."""

import contextlib
import functools
import gc
import signal
import socket
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from nlptrials import console
from nlptrials.errors import UserError
from nlptrials.serving.access import Access
from nlptrials.serving.app import Service
from nlptrials.serving.connections import Connection
from nlptrials.serving.limits import Limits

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def bound(access: Access, port: int, options: str = "--host or --port") -> Iterator[socket.socket]:
    """It does not listen yet, so connections are refused until the model is ready."""
    host = access.host
    with contextlib.ExitStack() as stack:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )[0]
            access.check_address(str(address[0]))
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot listen on {host}, port {port}: {error}. Choose another {options}."
            ) from None
        yield listener


def http_server(app: ASGIApp, limits: Limits) -> uvicorn.Server:
    """It keeps no access log, as a client may put a text in the URL."""
    connection: Any = functools.partial(Connection, limits)
    config = uvicorn.Config(
        app, http=connection, access_log=False, log_level="error", lifespan="off", ws="none"
    )
    return uvicorn.Server(config)


def serve(service: Service, listener: socket.socket) -> None:
    with console.muted():  # A model's first call is its slowest.
        service.batcher.predict([("a", "a") if service.predictor.schema.pairs else ("a",)])
    server = http_server(service.app, service.limits)
    with listening(server, listener, f"Serving {service.name}"), console.muted(), service.batcher:
        server.run([listener])


@contextlib.contextmanager
def listening(server: uvicorn.Server, listener: socket.socket, doing: str) -> Iterator[None]:
    """Within it, SIGTERM or Ctrl-C closes the port, and `run` returns once all are answered."""
    host, port = listener.getsockname()[:2]
    gc.freeze()  # Or a body of many lists has the collector walk every module, again and again.

    def stop(*_: object) -> None:
        server.should_exit = True

    with contextlib.ExitStack() as stack:
        # Having stopped, uvicorn raises the signal again, which would kill the process.
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, stop))
        listener.listen()
        where = f"[{host}]" if ":" in host else host
        console.say(f"{doing} at http://{where}:{port} (Ctrl-C to stop)")
        yield
