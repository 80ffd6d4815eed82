"""GLUE's diagnostic set, AX. A submission needs it, and the MNLI model answers it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nlptrials.data.benchmarks.edition import Copy, Edition


class Diagnostic(Edition):
    def folders(self, root: Path) -> list[Path]:
        """GLUE's download script saves it as diagnostic/diagnostic.tsv."""
        return [*super().folders(root), root / "glue/diagnostic", root / "diagnostic"]

    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        yield from super().copies(splits, folder)
        yield dict.fromkeys(splits, (folder / "diagnostic.tsv",))
