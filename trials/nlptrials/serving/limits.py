"""What a server refuses, and how."""

import dataclasses

KEY_VARIABLE = "NLPTRIALS_API_KEY"
BODIES_HELD = 32  # All the requests in a server hold at most so many of the largest bodies.
MOST_EXPLAINED = 8  # Texts in one request. Each costs about as much as 30 predictions.


@dataclasses.dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 1_000_000
    max_texts: int = 256  # In one request. A pair counts once.
    max_queue: int = 256  # Requests that wait for the model.
    max_characters: int = 200_000  # Of a text that is never truncated, as a tagger's is not.
    header_seconds: float = 10  # From a connection's start, or from its last answer.
    body_seconds: float = 30  # For a request's body to arrive, and for an answer to be taken.


class Refused(Exception):
    """A request fails, with this status. The message is for its client, and is never logged."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
