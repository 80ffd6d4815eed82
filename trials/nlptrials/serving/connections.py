"""A client's connection. uvicorn's own waits for ever, and takes headers of any size."""

import asyncio
import os
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nlptrials.serving.limits import Limits

MOST_HEADER_BYTES = 65_536
MOST_PIPELINED = 64  # Requests that are sent before the answer to an earlier one.
SPARE_FILES = 64  # Of the process's limit: for its own, and for connections just accepted.


class Connection(HttpToolsProtocol):
    """It is closed when its client keeps it waiting. The routes time a request's body."""

    def __init__(self, limits: Limits, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.limits = limits
        self.waiting_since: float | None = None  # For a request, or for the rest of one.
        self._header_bytes = 0  # A body in chunks may end with headers too.
        self._header_timer: asyncio.TimerHandle | None = None
        self._answer_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # So `pause_writing` hears of any unsent byte.
        if len(self.connections) > os.sysconf("SC_OPEN_MAX") - SPARE_FILES:
            self._make_room()
        self._expect_request()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._header_timer)
        _cancel(self._answer_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {MOST_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        _cancel(self._header_timer)
        self._header_bytes = 0
        if len(self.pipeline) < MOST_PIPELINED:
            super().on_headers_complete()
        else:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.cycle.response_complete:  # A refusal may come before the body's end.
            self.waiting_since = None
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._expect_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._answer_timer = self.loop.call_later(self.limits.body_seconds, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        _cancel(self._answer_timer)
        super().resume_writing()

    def _expect_request(self) -> None:
        """More bytes do not put the timer back, or a byte now and then would hold it off."""
        self.waiting_since = time.monotonic()
        self._header_timer = self.loop.call_later(self.limits.header_seconds, self.transport.close)

    def _make_room(self) -> None:
        """With no file left, no client could connect. So the one that is slowest to ask goes."""
        waiting = {
            other: other.waiting_since
            for other in self.connections
            if isinstance(other, Connection) and other.waiting_since is not None
        }
        if waiting:
            slowest = min(waiting, key=waiting.__getitem__)
            slowest.waiting_since = None
            slowest.transport.abort()


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
