"""The labelling page's routes. Each tab has a question of its own, and its own answers to undo."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
import scipy
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from nlptrials import console, pages
from nlptrials.errors import UserError, first_line
from nlptrials.labelling.session import RANDOM_EVERY, Change, Question, Session
from nlptrials.labelling.wording import progress_line, score_lines
from nlptrials.serving.access import Access
from nlptrials.serving.app import own_site_only
from nlptrials.serving.limits import Limits, Refused

KEYS = 9
MOST_TABS = 100
SHOWN_CHARACTERS, SHOWN_OF_A_CELL, SHOWN_COLUMNS = 20_000, 300, 30
ASSESS_EVERY = 20  # Answers.
NOT_SAVED = (
    "That was not saved, as another tab has answered this text, or the server was restarted."
)


class Body(pydantic.BaseModel):
    tab: Annotated[str, pydantic.Field(max_length=100)]
    row: int | None = None
    labels: list[str] | None = None  # None skips the row.


@dataclasses.dataclass
class Tab:
    question: Question | None = None
    changes: list[Change] = dataclasses.field(default_factory=list)


class LabelService:
    """`app` answers, and the probe learns while `learning` is entered."""

    def __init__(self, session: Session, access: Access) -> None:
        self.session, self.access, self.limits = session, access, Limits()
        self.tabs: dict[str, Tab] = {}
        self._changed = threading.Event()
        routes = [
            Route("/", self.page),
            self._post("/next", lambda tab, body: None),
            self._post("/answer", self._answer),
            self._post("/undo", self._undo),
        ]
        self.app = Starlette(routes=routes, middleware=[Middleware(own_site_only, access)])

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """In a thread, so that no key waits for a fit."""
        stopping = threading.Event()

        def learn() -> None:
            assessed_at = None
            while not stopping.is_set():
                answered = self.session.answered
                every = RANDOM_EVERY if self.session.awaits_first_score else ASSESS_EVERY
                if assessed_at is None or abs(answered - assessed_at) >= every:
                    assessed_at = answered
                    _warning_of_failure(self.session.assess)
                self._changed.wait()
                self._changed.clear()
                if not stopping.is_set():
                    _warning_of_failure(self.session.learn)

        thread = threading.Thread(target=learn)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            self._changed.set()
            thread.join()

    async def page(self, request: Request) -> Response:
        html = pages.template(Path(__file__).with_name("page.html")).render()
        return HTMLResponse(html, headers={"Content-Security-Policy": pages.POLICY})

    def _post(self, path: str, act: Callable[[Tab, Body], None]) -> Route:
        async def respond(request: Request) -> Response:
            try:
                self.access.check_key(request.headers)
                body = await self._body(request)
            except Refused as error:
                return JSONResponse({"error": str(error)}, error.status)
            return await asyncio.to_thread(self._after, act, body)

        return Route(path, respond, methods=["POST"])

    async def _body(self, request: Request) -> Body:
        length = request.headers.get("content-length")
        if length is None or int(length) > self.limits.max_body_bytes:
            raise Refused(413, f"Send at most {self.limits.max_body_bytes:,} bytes, with a length.")
        try:
            return Body.model_validate_json(await request.body())
        except pydantic.ValidationError:
            raise Refused(422, "The body is not one that the labelling page sends.") from None

    def _after(self, act: Callable[[Tab, Body], None], body: Body) -> Response:
        """What the tab shows next. After a failure, that is the same question and the reason."""
        with self.session.lock:
            tab = self.tabs[body.tab] = self.tabs.pop(body.tab, Tab())
            if len(self.tabs) > MOST_TABS:
                del self.tabs[next(iter(self.tabs))]
            status, failure = 200, {}
            try:
                act(tab, body)
            except (Refused, UserError) as error:
                status, failure = getattr(error, "status", 422), {"error": str(error)}
            except OSError as error:
                reason = f"That was not saved: {_reason(error)}. Mend that, and answer again."
                status, failure = 507, {"error": reason}
            tab.question = tab.question or self._ask()
            return JSONResponse(self._view(tab) | failure, status)

    def _ask(self) -> Question | None:
        """The last rows may be in a tab that has been closed, so they are shared."""
        shown = [tab.question for tab in self.tabs.values() if tab.question]
        return self.session.ask({each.row for each in shown}) or next(iter(shown), None)

    def _answer(self, tab: Tab, body: Body) -> None:
        if tab.question is None or tab.question.row != body.row:
            raise Refused(409, NOT_SAVED)
        tab.changes.append(self.session.answer(tab.question, body.labels))
        for each in self.tabs.values():
            if each.question and each.question.row == body.row:
                each.question = None
        self._changed.set()

    def _undo(self, tab: Tab, body: Body) -> None:
        if not tab.changes:
            raise Refused(409, "This tab has nothing to undo.")
        self.session.undo(tab.changes[-1])
        tab.question = tab.changes.pop().question
        self._changed.set()

    def _view(self, tab: Tab) -> dict[str, Any]:
        session = self.session
        return {
            "question": tab.question and self._shown(tab.question.row),
            "labels": session.labels,
            "several": session.task.takes_several_labels,
            "can_undo": bool(tab.changes),
            "status": [progress_line(session), *score_lines(session)],
        }

    def _shown(self, row: int) -> dict[str, Any]:
        session = self.session
        labels, logits = session.logits(row)
        several = session.task.takes_several_labels
        chances = scipy.special.expit(logits) if several else scipy.special.softmax(logits)
        # With few labels, each keeps its key.
        likeliest = np.argsort(-logits)[:KEYS] if len(labels) > KEYS else range(len(labels))
        cells = session.sheet.other_cells(row)[:SHOWN_COLUMNS]
        return {
            "row": row,
            "text": _clipped(session.texts.texts[0][row].as_py(), SHOWN_CHARACTERS),
            "columns": [[_clipped(part, SHOWN_OF_A_CELL) for part in cell] for cell in cells],
            "likeliest": [[labels[at], float(chances[at])] for at in likeliest],
            # A model's label is not shown, as the person's is to be a check of it.
            "has": session.answers.get(row) if session.suspects is not None else None,
        }


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _reason(error: OSError) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    return cause.strerror or str(cause)


def _warning_of_failure(work: Callable[[], None]) -> None:
    try:
        work()
    except OSError as error:
        console.warn(f"The model could not be updated: {first_line(error)}")
