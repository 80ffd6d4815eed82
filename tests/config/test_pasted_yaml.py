import pytest

from nlptrials import UserError
from nlptrials.config.document import read_document


def test_a_no_break_space_that_breaks_the_yaml_is_named(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("name:\u00a0a\ndata:\n  task: mrpc\n", encoding="utf-8")
    with pytest.raises(UserError, match="no-break spaces"):
        read_document(path)
