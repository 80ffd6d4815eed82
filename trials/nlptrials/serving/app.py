"""The routes of a server."""

import asyncio
import contextlib
import dataclasses
import os
import sys
import time
import traceback
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nlptrials import pages
from nlptrials.errors import RunFailed, UserError
from nlptrials.inference.predictor import Predictor
from nlptrials.serving import openapi
from nlptrials.serving.access import Access
from nlptrials.serving.batcher import Batcher
from nlptrials.serving.limits import BODIES_HELD, Limits, Refused
from nlptrials.serving.metrics import Metrics
from nlptrials.serving.protocols import Body, InferenceApiBody, PredictBody, Query, parse
from nlptrials.tasks import Task
from nlptrials.version import __version__

CLIENT_LEFT = 499  # nginx's status. Only the metrics see it.
PAUSE_FOR_A_BYTE = 5e-8  # Seconds: about as long as it may take to parse.
ERROR_TYPES = {401: "Unauthorized", 403: "Unauthorized", 429: "Overloaded", 500: "Backend"}
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Service:
    """A model behind its routes. `app` answers while `batcher` is entered."""

    def __init__(self, predictor: Predictor, name: str, limits: Limits, access: Access) -> None:
        self.predictor, self.name, self.limits, self.access = predictor, name, limits, access
        predictor.nearest = None  # A client is never shown a training row.
        self.model_id = os.path.basename(name.rstrip("/")) if os.path.isabs(name) else name
        self.held_bytes = 0  # Of the bodies that are arriving, or whose answers are not ready.
        self.parsing = asyncio.Lock()
        self.metrics = Metrics()
        self.batcher = Batcher(predictor, limits.max_queue, self.metrics.batch_rows.observe)
        self.metrics.waiting.set_function(lambda: self.batcher.waiting)
        routes = [
            Route("/", self.inference_api, methods=["POST"]),
            Route("/predict", self.predict, methods=["POST"]),
            Route("/", self.page),
            Route("/health", self.health),
            Route("/info", self.info),
            Route("/metrics", self.prometheus),
            Route("/openapi.json", self.openapi),
        ]
        handlers: Any = {Refused: _refusal, HTTPException: _no_route}
        middleware = [Middleware(own_site_only, access)]
        self.app = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)

    async def inference_api(self, request: Request) -> Response:
        return await self._counted(request, InferenceApiBody)

    async def predict(self, request: Request) -> Response:
        return await self._counted(request, PredictBody)

    async def page(self, request: Request) -> Response:
        task = self.predictor.task
        has_own_answers = task.replaces("predictions") or task.replaces("response")
        html = pages.template(
            Path(__file__).with_name("page.html")
        ).render(
            name="A model" if self.access.key else self.model_id,  # As /info, it needs the key.
            description=_description(task),
            kind="plugin" if has_own_answers else task.reads,
            explains=task.explains and not task.replaces("response"),
            texts=task.served_as.texts[: 1 if task.schema.pairs is False else 2],
            pairs=task.schema.pairs,
            needs_key=bool(self.access.key),
        )
        return HTMLResponse(html, headers={"Content-Security-Policy": pages.POLICY})

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def info(self, request: Request) -> Response:
        self.access.check_key(request.headers)
        schema, encoder = self.predictor.schema, self.predictor.encoder
        limits = dataclasses.asdict(self.limits) | {"max_batch_tokens": self.batcher.budget}
        info = {
            "model_id": self.model_id,
            "task": schema.kind,
            "labels": list(schema.labels),
            "pairs": schema.pairs,
            "max_input_length": encoder.max_length,
            "truncation": encoder.truncation,
            "limits": limits,
            "version": __version__,
        }
        return JSONResponse(info)

    async def prometheus(self, request: Request) -> Response:
        self.access.check_key(request.headers)
        text = prometheus_client.generate_latest(self.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def openapi(self, request: Request) -> Response:
        return JSONResponse(openapi.document(self.predictor.task, bool(self.access.key)))

    async def _counted(self, request: Request, kind: type[Body]) -> Response:
        start = time.perf_counter()
        response: Response
        try:
            response = Response(await self._answer(request, kind), media_type="application/json")
            self.metrics.seconds.observe(time.perf_counter() - start)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        except Exception as error:
            response = _refusal(request, error)
        self.metrics.requests.labels(request.scope["path"], response.status_code).inc()
        return response

    async def _answer(self, request: Request, kind: type[Body]) -> bytes:
        """Other threads do all the work that grows with a request, so /health never waits."""
        self.access.check_key(request.headers)
        self.batcher.check_room()
        async with self._body(request) as body:
            query = await self._query(kind, body)
            self._check_lengths(query)
            return await self._result(request, query)

    async def _query(self, kind: type[Body], body: bytearray) -> Query:
        """A parser holds the interpreter even in a thread, so the loop gets time between bodies."""
        task, most = self.predictor.task, self.limits.max_texts
        async with self.parsing:
            await asyncio.sleep(PAUSE_FOR_A_BYTE * len(body))
            return await asyncio.to_thread(parse, kind, body, task, most)

    @contextlib.asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytearray]:
        """Its bytes count as held until the block ends."""
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            await self._receive(request, body)
            yield body
        finally:
            self.held_bytes -= len(body)

    async def _receive(self, request: Request, body: bytearray) -> None:
        seconds = self.limits.body_seconds
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    self._check_size(len(body) + len(chunk))
                    if self.held_bytes + len(chunk) > BODIES_HELD * self.limits.max_body_bytes:
                        raise Refused(429, "Too many large requests wait. Try again shortly.")
                    body += chunk
                    self.held_bytes += len(chunk)
        except TimeoutError:
            raise Refused(408, f"The body took over {seconds} s to arrive.") from None

    def _check_size(self, size: int) -> None:
        if size > (most := self.limits.max_body_bytes):
            raise Refused(413, f"The body is over {most:,} bytes (--max-body-bytes). Split it.")

    def _check_lengths(self, query: Query) -> None:
        """A text is predicted whole, and a tagger takes up to 1,000 bytes for each character."""
        longest = max(len(text) for row in query.rows for text in row)
        if longest > self.limits.max_characters and not self.predictor.encoder.may_truncate:
            raise Refused(
                422,
                f"A text has {longest:,} characters, and the limit (--max-characters) is "
                f"{self.limits.max_characters:,}. Split it.",
            )

    async def _result(self, request: Request, query: Query) -> bytes:
        """Clients that time out and retry would otherwise fill the queue with work for nobody."""
        result = asyncio.wrap_future(self.batcher.submit(query))
        left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([result, left], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise ClientDisconnect
        finally:
            left.cancel()
            result.cancel()
        return result.result()


def _description(task: Task) -> str:
    """A task takes texts or pairs, and a model that was trained here only one of them."""
    if task.schema.pairs is None:
        return task.description
    return task.description.replace("text or pair", "pair" if task.schema.pairs else "text")


def own_site_only(app: ASGIApp, access: Access) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = Request(scope), app
        try:
            access.check_site(request.headers)
        except Refused as error:
            answer = _refusal(request, error)
        await answer(scope, receive, send)

    return guarded


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused | UserError):
        status, message = getattr(error, "status", 422), str(error)
    else:
        # Without the error's message, which may quote a text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"error: a request failed with {type(error).__name__}\n{frames}", file=sys.stderr)
        reason = str(error) if isinstance(error, RunFailed) else "The server's log says where."
        status, message = 500, f"The model failed. {reason}"
    kind = ERROR_TYPES.get(status, "Validation")
    if request.scope["path"] != "/predict":  # Only text-embeddings-inference has capitals.
        kind = kind.lower()
    return JSONResponse({"error": message, "error_type": kind}, status, ERROR_HEADERS.get(status))


def _no_route(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. /openapi.json lists the routes."
    return _refusal(request, Refused(error.status_code, message))
