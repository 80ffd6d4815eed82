"""The texts that a model has trained on. A score, a temperature or a threshold leaves them out."""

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


@dataclasses.dataclass(frozen=True)
class Seen:
    hashes: Hashes = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    complete: bool = True  # False if it may have seen other texts, of which there is no record.

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.hashes, other.hashes), self.complete and other.complete)

    def among(self, rows: Examples) -> NDArray[np.bool_]:
        """For each row, whether its text was seen, in any case and spacing."""
        if not len(self.hashes):
            return np.zeros(len(rows), np.bool_)
        return np.isin(rows.text_hashes(), self.hashes)

    def write(self, folder: Path) -> None:
        """Sorted, so that the file does not show the rows' order."""
        hashes = base64.b64encode(np.unique(self.hashes).astype("<u8").tobytes()).decode()
        write_record(folder / SEEN_FILE, {"complete": self.complete, "hashes": hashes})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_record(folder / SEEN_FILE)
        try:
            hashes = np.frombuffer(base64.b64decode(record["hashes"], validate=True), "<u8")
            return cls(hashes, bool(record["complete"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder / SEEN_FILE} is damaged ({error!r}). Restore it.") from error


UNKNOWN = Seen(complete=False)


def unknown_line(model: str) -> str:
    return (
        f"{model} has no full record of the texts that it trained on, so it is unknown whether "
        "it has seen the scored rows."
    )
