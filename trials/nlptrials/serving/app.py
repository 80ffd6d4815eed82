"""The routes of a server."""

import asyncio
import dataclasses
import hmac
import sys
import time
import traceback
from importlib import resources
from typing import Any

import jinja2
import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from nlptrials.errors import RunFailed, UserError
from nlptrials.inference.predictor import Predictor
from nlptrials.serving import openapi
from nlptrials.serving.batcher import Batcher
from nlptrials.serving.limits import Limits, Refused
from nlptrials.serving.metrics import Metrics
from nlptrials.serving.protocols import Body, InferenceApiBody, PredictBody, Row, parse
from nlptrials.tasks.base import Prediction
from nlptrials.version import __version__

CLIENT_LEFT = 499  # nginx's status. Only the metrics see it.
ERROR_TYPES = {401: "unauthorized", 429: "overloaded", 500: "backend"}  # Else, validation.
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


class Service:
    """A model behind its routes. `app` answers while `batcher` is entered."""

    def __init__(self, predictor: Predictor, name: str, limits: Limits, key: str = "") -> None:
        self.predictor, self.name, self.limits, self.key = predictor, name, limits, key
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
        handlers: Any = {Refused: lambda _, error: _refusal(error), HTTPException: _no_route}
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    async def inference_api(self, request: Request) -> Response:
        return await self._counted(request, InferenceApiBody)

    async def predict(self, request: Request) -> Response:
        return await self._counted(request, PredictBody)

    async def page(self, request: Request) -> Response:
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        task = self.predictor.task
        html = jinja2.Template(template, autoescape=True).render(
            description=task.description,
            texts=task.served_as.texts[: 1 if task.schema.pairs is False else 2],
            pairs=task.schema.pairs,
            needs_key=bool(self.key),
        )
        return HTMLResponse(html, headers={"Content-Security-Policy": PAGE_POLICY})

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def info(self, request: Request) -> Response:
        self._check_key(request)
        schema, encoder = self.predictor.schema, self.predictor.encoder
        limits = dataclasses.asdict(self.limits) | {"max_batch_tokens": self.batcher.budget}
        info = {
            "model_id": self.name,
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
        self._check_key(request)
        text = prometheus_client.generate_latest(self.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def openapi(self, request: Request) -> Response:
        return JSONResponse(openapi.document(self.predictor.task, bool(self.key)))

    def _check_key(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.encode("latin-1"), self.key.encode())
        if self.key and not (matches and scheme.lower() == "bearer"):
            raise Refused(401, "Send the server's API key, as `Authorization: Bearer KEY`.")

    async def _counted(self, request: Request, kind: type[Body]) -> Response:
        start = time.perf_counter()
        response: Response
        try:
            response = JSONResponse(await self._answer(request, kind))
            self.metrics.seconds.observe(time.perf_counter() - start)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        except Exception as error:
            response = _refusal(error)
        self.metrics.requests.labels(request.scope["path"], response.status_code).inc()
        return response

    async def _answer(self, request: Request, kind: type[Body]) -> Any:
        self._check_key(request)
        self.batcher.check_room()
        query = parse(kind, await self._body(request), self.predictor.task)
        if len(query.rows) > self.limits.max_texts:
            raise Refused(
                422,
                f"The request has {len(query.rows):,} texts, and the limit (--max-texts) is "
                f"{self.limits.max_texts:,}. Split it.",
            )
        return query.answer(await self._predictions(request, query.rows))

    async def _body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(self.limits.body_seconds):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
        except TimeoutError:
            seconds = self.limits.body_seconds
            raise Refused(408, f"The body took over {seconds} s to arrive.") from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > (most := self.limits.max_body_bytes):
            raise Refused(413, f"The body is over {most:,} bytes (--max-body-bytes). Split it.")

    async def _predictions(self, request: Request, rows: list[Row]) -> list[Prediction]:
        """Clients that time out and retry would otherwise fill the queue with work for nobody."""
        result = asyncio.wrap_future(self.batcher.submit(rows))
        left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([result, left], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise ClientDisconnect
        finally:
            left.cancel()
            result.cancel()
        return result.result()


def _refusal(error: Exception) -> Response:
    if isinstance(error, Refused | UserError):
        status, message = getattr(error, "status", 422), str(error)
    else:
        # Without the error's message, which may quote a text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"error: a request failed with {type(error).__name__}\n{frames}", file=sys.stderr)
        reason = str(error) if isinstance(error, RunFailed) else "The server's log says where."
        status, message = 500, f"The model failed. {reason}"
    body = {"error": message, "error_type": ERROR_TYPES.get(status, "validation")}
    return JSONResponse(body, status, ERROR_HEADERS.get(status))


def _no_route(request: Request, error: HTTPException) -> Response:
    return _refusal(Refused(error.status_code, f"{error.detail}. /openapi.json lists the routes."))
