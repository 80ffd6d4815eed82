"""Listens on an address, and serves until a signal comes."""

import contextlib
import ipaddress
import signal
import socket
from collections.abc import Iterator

import uvicorn

from nlptrials import console
from nlptrials.errors import UserError
from nlptrials.serving.app import Service
from nlptrials.serving.limits import KEY_VARIABLE

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def bound(host: str, port: int) -> Iterator[socket.socket]:
    """It does not listen yet, so connections are refused until the model is ready."""
    with contextlib.ExitStack() as stack:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )[0]
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
            ) from None
        yield listener


def warn_if_open(address: str, key: str) -> None:
    if not key and not ipaddress.ip_address(address).is_loopback:
        console.warn(
            f"Anyone who can reach {address} can use this model. Set {KEY_VARIABLE} to require a "
            "key."
        )


def http_server(service: Service) -> uvicorn.Server:
    """It keeps no access log, as a client may put a text in the URL."""
    config = uvicorn.Config(
        service.app, access_log=False, log_level="error", lifespan="off", ws="none"
    )
    return uvicorn.Server(config)


def serve(service: Service, listener: socket.socket) -> None:
    """SIGTERM or Ctrl-C closes the port, and this returns once every request is answered."""
    host, port = listener.getsockname()[:2]
    warn_if_open(host, service.key)
    with console.muted():  # A model's first call is its slowest.
        service.batcher.predict([("a", "a") if service.predictor.schema.pairs else ("a",)])
    server = http_server(service)

    def stop(*_: object) -> None:
        server.should_exit = True

    with contextlib.ExitStack() as stack:
        # Having stopped, uvicorn raises the signal again, which would kill the process.
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, stop))
        listener.listen()
        where = f"[{host}]" if ":" in host else host
        console.say(f"Serving {service.name} at http://{where}:{port} (Ctrl-C to stop)")
        with console.muted(), service.batcher:
            server.run([listener])
