"""The local engine: each worker is a child process."""

import signal
import time

from nlptrials.engines.base import Exit, Work
from nlptrials.engines.child import Child
from nlptrials.errors import Interrupted

SECONDS_BETWEEN_POLLS = 0.05


class Processes:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.children: dict[int, Child] = {}

    def running(self) -> set[int]:
        return set(self.children)

    def start(self, worker: int, work: Work) -> None:
        self.children[worker] = Child(work, self.threads)

    def wait(self) -> dict[int, Exit]:
        time.sleep(SECONDS_BETWEEN_POLLS)
        ended = [w for w, child in self.children.items() if child.process.poll() is not None]
        return {worker: _exit_of(self.children.pop(worker)) for worker in ended}

    def stop(self) -> None:
        for child in self.children.values():
            child.process.send_signal(signal.SIGTERM)

    def cancel(self) -> None:
        while self.children:
            self.children.popitem()[1].close()


def _exit_of(child: Child) -> Exit:
    _, error = child.failure() or (None, None)
    child.close()
    if isinstance(error, Interrupted):
        return Exit(death="was stopped", asked=True)
    if error or child.process.returncode == 0:
        return Exit(error)
    return Exit(death=child.death())
