"""A plug-in trial that waits in the middle while $NLPTRIALS_TEST_GATE/closed exists.

Each process that waits leaves a file there. A checksum of the weights is among its metrics.
"""

import os
import time
import zlib
from pathlib import Path

import nlptrials

WAITS_AT = 5


class Gated(nlptrials.TextTrial):
    name = "gated"

    def train_batch(self, batch, epoch_idx, batch_idx):
        gate = Path(os.environ.get("NLPTRIALS_TEST_GATE", os.devnull))
        if (gate / "mistake").exists():
            raise nlptrials.UserError("The plug-in refuses.")
        if batch_idx == WAITS_AT and (gate / "closed").exists():
            where = f"{nlptrials.__file__} {os.environ.get('SLURMD_NODENAME')}"
            (gate / f"waiting-{os.getpid()}").write_text(where)
            while (gate / "closed").exists() and not self.signals:
                time.sleep(0.1)
            time.sleep(1.5 if self.signals else 0)  # The cluster must leave time for a long step.
        return super().train_batch(batch, epoch_idx, batch_idx)

    def evaluate_batch(self, batch, batch_idx=0):
        weights = b"".join(p.detach().numpy().tobytes() for p in self.model.parameters())
        return {"weights": zlib.crc32(weights)}


PLUGINS = [Gated]
