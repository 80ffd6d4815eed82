"""The texts that a model has learnt from. A score, a temperature or a threshold leaves them out."""

import base64
import dataclasses
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nlptrials.data.examples import Examples, Hashes
from nlptrials.errors import UserError
from nlptrials.files import read_record, write_record

SEEN_FILE = "seen_texts.json"  # In a model's folder.


def _no_hashes() -> Hashes:
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class Seen:
    hashes: Hashes = dataclasses.field(default_factory=_no_hashes)  # Of the texts it trained on.
    complete: bool = True  # False if it may have seen other texts, of which there is no record.
    # Of the validation texts. They chose its step and its thresholds, and may do so again.
    tuned_on: Hashes = dataclasses.field(default_factory=_no_hashes)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            np.union1d(self.hashes, other.hashes),
            self.complete and other.complete,
            np.union1d(self.tuned_on, other.tuned_on),
        )

    def with_tuned_on(self) -> "Seen":
        """For a fair score of the finished model, its validation texts count as seen too."""
        return Seen(np.union1d(self.hashes, self.tuned_on), self.complete)

    def among(self, rows: Examples) -> NDArray[np.bool_]:
        """For each row, whether its text was seen, in any case and spacing."""
        if not len(self.hashes):
            return np.zeros(len(rows), np.bool_)
        return np.isin(rows.text_hashes(), self.hashes)

    def write(self, folder: Path) -> None:
        record = {"hashes": _packed(self.hashes), "tuned_on": _packed(self.tuned_on)}
        write_record(folder / SEEN_FILE, {"complete": self.complete, **record})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_record(folder / SEEN_FILE)
        try:
            hashes, tuned_on = _unpacked(record["hashes"]), _unpacked(record.get("tuned_on", ""))
            return cls(hashes, bool(record["complete"]), tuned_on)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder / SEEN_FILE} is damaged ({error!r}). Restore it.") from error


def _packed(hashes: Hashes) -> str:
    """Sorted, so that the file does not show the rows' order."""
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()


def _unpacked(text: str) -> Hashes:
    return np.frombuffer(base64.b64decode(text, validate=True), "<u8")


UNKNOWN = Seen(complete=False)


def unknown_line(model: str) -> str:
    return (
        f"{model} has no full record of the texts that it trained on, so it is unknown whether "
        "it has seen the scored rows."
    )
