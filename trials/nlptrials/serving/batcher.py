"""The queue of requests, and the one thread that runs the model on them."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from nlptrials.data.batching import CPU_SCORING_TOKENS
from nlptrials.inference.onnx_runner import OnnxRunner
from nlptrials.inference.predictor import Predictor
from nlptrials.serving.limits import Refused
from nlptrials.serving.protocols import Query, Row
from nlptrials.tasks.base import Prediction

CHARACTERS_A_TOKEN = 16  # Several times what prose has.


@dataclasses.dataclass(frozen=True)
class _Job:
    query: Query
    result: Future[bytes]


def token_budget(predictor: Predictor) -> int:
    if isinstance(predictor.runner, OnnxRunner):
        return CPU_SCORING_TOKENS
    from nlptrials.models.devices import scoring_budget

    return scoring_budget(predictor.model.device)


class Batcher:
    """Whenever the model is free, it takes the oldest requests that fit the budget of tokens.

    There is no timer: a lone request starts at once, and those that come meanwhile share a batch.
    """

    def __init__(
        self, predictor: Predictor, max_queue: int, on_batch: Callable[[int], None]
    ) -> None:
        self.predictor, self.max_queue, self.on_batch = predictor, max_queue, on_batch
        self.budget = token_budget(predictor)
        self.piece_characters = CHARACTERS_A_TOKEN * self.budget  # So many fill a batch anyway.
        self._queue = collections.deque[_Job]()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        """Finishes the requests that are queued."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def check_room(self) -> None:
        if self.waiting >= self.max_queue:
            raise Refused(429, f"{self.max_queue:,} requests wait already. Try again shortly.")

    def submit(self, query: Query) -> Future[bytes]:
        """A request whose future is cancelled while it waits is never run."""
        job = _Job(query, Future())
        with self._changed:
            self.check_room()
            self._queue.append(job)
            self._changed.notify()
        return job.result

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
            if not self._queue:
                return
            if jobs := [job for job in self._take() if job.result.set_running_or_notify_cancel()]:
                self._run(jobs)

    def _take(self) -> list[_Job]:
        """Only this thread takes from the queue, so it may count tokens without the lock."""
        jobs = [self._queue.popleft()]
        if not self._queue:
            return jobs
        room = self.budget - self._tokens(jobs[0])
        while self._queue and room > 0:
            room -= self._tokens(self._queue[0])
            if room >= 0:
                jobs.append(self._queue.popleft())
        return jobs

    def _tokens(self, job: _Job) -> int:
        if job.result.cancelled():
            return 0
        if job.query.response.explain:  # It runs alone.
            return self.budget + 1
        encoder = self.predictor.encoder
        windows = encoder.max_windows if encoder.truncation == "windows" else 1
        texts = [" ".join(row) for row in job.query.rows]
        if sum(map(len, texts)) > self.piece_characters:
            return self.budget
        try:
            encodings = encoder.tokenizer.encode_batch_fast(texts)
        except BaseException:  # It then runs alone, and its client is told.
            return self.budget
        return sum(min(len(encoding), encoder.max_length * windows) for encoding in encodings)

    def _run(self, jobs: list[_Job]) -> None:
        """A batch that fails is run again in halves, until the bad request fails alone."""
        try:
            answers = self._answers([job.query for job in jobs])
        except BaseException as error:  # A panic in the tokenizer is no Exception.
            if len(jobs) == 1:
                usual = isinstance(error, Exception)
                jobs[0].result.set_exception(error if usual else RuntimeError(error))
                return
        else:
            for job, answer in zip(jobs, answers, strict=True):
                job.result.set_result(answer)
            return
        self._run(jobs[: len(jobs) // 2])
        self._run(jobs[len(jobs) // 2 :])

    def _answers(self, queries: list[Query]) -> list[bytes]:
        """Each prediction becomes JSON as it comes, as a tagger's are far larger than its texts."""
        rows = [row for query in queries for row in query.rows]
        predictions = self._predictions(rows, queries[0].response.explain)
        return [
            query.answer([query.row_answer(next(predictions)) for _ in query.rows])
            for query in queries
        ]

    def _predictions(self, rows: list[Row], explain: bool) -> Iterator[Prediction]:
        for piece in _pieces(rows, self.piece_characters):
            predictions = self.predict(piece, explain)
            self.on_batch(len(piece))
            yield from predictions

    def predict(self, rows: Sequence[Row], explain: bool = False) -> list[Prediction]:
        """A hub model takes single texts and pairs alike, and a batch holds one kind."""
        found: dict[int, Prediction] = {}
        logits = self.predictor.task.served_as.needs_logits
        for width in {len(row) for row in rows}:
            places = [place for place, row in enumerate(rows) if len(row) == width]
            answers = self.predictor.answers([rows[place] for place in places], logits, explain)
            found.update(zip(places, answers, strict=True))
        return [found[place] for place in range(len(rows))]


def _pieces(rows: list[Row], size: int) -> Iterator[list[Row]]:
    piece, characters = [], 0
    for row in rows:
        piece.append(row)
        characters += sum(map(len, row))
        if characters >= size:
            yield piece
            piece, characters = [], 0
    if piece:
        yield piece
