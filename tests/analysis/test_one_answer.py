import pytest

import nlptrials
from support.tiny import write_csv
from support.training import changed


@pytest.mark.parametrize("labels", [("上", "下"), ("très bien", "médiocre")])
def test_the_warning_of_one_answer_shows_it_in_its_own_characters(config, tmp_path, labels):
    rows = [{"text": f"card {'上' * (n + 1)}", "label": labels[n % 2]} for n in range(20)]
    data = {"train": write_csv(tmp_path / "rows.csv", rows)}
    result = nlptrials.run(changed(config, data, learning_rate=1e-9), out=tmp_path / "run")
    (warning,) = (each for each in result["warnings"] if "the same prediction" in each)
    assert any(label in warning for label in labels)
