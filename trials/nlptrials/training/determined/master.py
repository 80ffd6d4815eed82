"""Asks a Determined master whether its searcher has stopped this trial."""

import time
from collections.abc import Mapping

from determined import core

from nlptrials import console

SECONDS_BETWEEN_POLLS = 0.1
SECONDS_FOR_A_VERDICT = 120.0


class MasterPruner:
    """The master only changes a pruned trial's state. It sends no signal, so the trial asks."""

    def __init__(self, session: core.Context) -> None:
        self.train = session.train

    def __call__(self, step: int, metrics: Mapping[str, float]) -> bool:
        deadline = time.monotonic() + SECONDS_FOR_A_VERDICT
        while time.monotonic() < deadline:  # A thread is still sending this validation.
            reply = self.train._session.get(f"/api/v1/trials/{self.train._trial_id}")
            trial = reply.json()["trial"]
            if trial["state"] == "STATE_STOPPING_COMPLETED":
                return False
            if (trial.get("latestValidation") or {}).get("totalBatches", -1) >= step:
                return True
            time.sleep(SECONDS_BETWEEN_POLLS)
        console.warn(f"The master has not received the validation of step {step}. Training on.")
        return True
