import itertools
import random
import unicodedata

import pytest

from nlptrials.data.user_files.rows import canonical
from nlptrials.io.normal_forms import normalized
from nlptrials.io.tables.cells import fold, tidy

ACCENTS = "\u0301\u0316\u0323\u0327\u0344\u0345\u05b0\u0f73\u3099\uff9e"
OTHERS = "ae \u00e9\u1ea5\u212b\u1100\u1161\u11a8\u304b\u2026\u034f\U0001f600"


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_a_long_text_gets_pythons_own_normal_form(form):
    chance = random.Random(0)
    for others in (0.001, 0.02, 0.3, 5) * 10:
        weights = [1] * len(ACCENTS) + [others] * len(OTHERS)
        text = "".join(chance.choices(ACCENTS + OTHERS, weights, k=chance.randint(200, 900)))
        assert normalized(form, text) == unicodedata.normalize(form, text)


@pytest.mark.parametrize("clean", [canonical, tidy, fold])
@pytest.mark.parametrize("accents", ["\u0301\u0316", "\u0f73"])
def test_python_is_never_left_to_order_a_long_run_of_accents(monkeypatch, clean, accents):
    """Its time grows with the square of the number that are out of order."""
    plain, disorder = unicodedata.normalize, []

    def counting(form, text):
        classes = [unicodedata.combining(each) for one in text for each in plain("NFD", one)]
        disorder.append(sum(first > second > 0 for first, second in itertools.pairwise(classes)))
        return plain(form, text)

    text = "a" + accents * 2000
    expected = plain("NFC", text)
    monkeypatch.setattr(unicodedata, "normalize", counting)
    assert clean(text) == expected
    assert max(disorder) < 500
