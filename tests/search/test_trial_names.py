import pytest

from nlptrials.search.record import describe


@pytest.mark.parametrize("name", ["模型/上", "modèle"])
def test_a_trials_values_are_shown_in_their_own_characters(name):
    assert describe({"teacher": name}) == f'teacher="{name}"'
