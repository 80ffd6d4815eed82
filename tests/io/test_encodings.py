"""Texts on which charset-normalizer's defaults, or a sample of the file, would go wrong."""

import pytest

from nlptrials.io.tables.encoding import BLOCK_BYTES, detect
from support.saved import save


def read_back(folder, text, encoding, given=None):
    path = save(folder, text.encode(encoding))
    return path.read_bytes().decode(detect(path, path.name, given))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text", ["It’s “ok” – £5…\n", "Não é ação\n", "café <meta charset=utf-16>\n", "a\0 café\n"]
)
def test_a_short_text_that_is_rich_in_symbols_is_read(tmp_path, text, encoding):
    assert read_back(tmp_path, text, encoding) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late_in_the_file(tmp_path, encoding):
    text = "plain words\n" * BLOCK_BYTES + "café\n"
    assert read_back(tmp_path, text, encoding) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_lie_across_the_end_of_the_sample(tmp_path, encoding, shift):
    text = "a" * shift + "😀😊😀 ok\n" * (BLOCK_BYTES // 8)
    assert read_back(tmp_path, text, encoding) == text


def test_a_given_encoding_applies_to_a_file_of_ascii_bytes(tmp_path):
    assert read_back(tmp_path, "スープ\n", "iso2022_jp", given="iso2022_jp") == "スープ\n"
