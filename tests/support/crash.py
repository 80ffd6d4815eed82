"""Stops a training at a step, as a crash would."""

from unittest import mock

import pytest

from nlptrials.training.step import Updater
from support.training import fit


def fit_until_a_crash(config, out, step):
    begin = Updater.begin_step

    def crashing(updater, done):
        if done == step:
            raise InterruptedError
        return begin(updater, done)

    with mock.patch.object(Updater, "begin_step", crashing), pytest.raises(InterruptedError):
        fit(config, out)
