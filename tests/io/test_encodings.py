"""A text file is read rightly in the encoding that it was saved in, or refused with the cause."""

import subprocess
import sys

import pytest

from nlptrials import UserError
from nlptrials.config.data import Layout
from nlptrials.data.user_files import load_scored
from nlptrials.io.cache import Cache
from nlptrials.io.tables.opening import open_table
from support.saved import delimited, read, rows_of, save, texts

RUSSIAN = [
    "Очень вкусный суп и свежий хлеб",
    "Заказ привезли с опозданием",
    "Спасибо за быструю доставку",
    "Больше сюда не приду",
]
POLISH = [
    "Zupa była gorąca i świeża",
    "Zamówienie przyszło za późno",
    "Dziękuję za szybką dostawę",
    "Więcej tu nie wrócę",
]
CHINESE = ["这个汤很好喝", "订单送得太晚了", "谢谢你们的快速配送", "我不会再来了"]
FRENCH = [
    "Un café très réussi",
    "La commande est arrivée en retard",
    "Merci pour la crème brûlée",
    "Ça ne vaut pas le détour",
]
PLAIN = [f"plain words number {n}" for n in range(100_000)]


def labelled(sentences):
    return [(text, "ab"[n % 2]) for n, text in enumerate(sentences)]


def csv_in(encoding, sentences, line_end="\n"):
    rows = [("text", "label"), *labelled(sentences)]
    return delimited(rows, lineterminator=line_end).encode(encoding)


@pytest.mark.parametrize(
    ("sentences", "encoding", "line_end"),
    [
        (RUSSIAN, "cp1251", "\r\n"),
        (RUSSIAN, "koi8-r", "\n"),
        (POLISH, "cp1250", "\r\n"),
        (CHINESE, "gbk", "\r\n"),
        ([*CHINESE[:3], "𠮷野家的饭很好吃"], "gb18030", "\n"),
        (FRENCH, "mac_roman", "\n"),
        (FRENCH, "mac_roman", "\r"),
        (FRENCH, "cp1252", "\r\n"),
        (POLISH, "utf-8", "\n"),
        (RUSSIAN, "utf-8-sig", "\r\n"),
        (CHINESE, "utf-16", "\r\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.usefixtures("loopback_only")
def test_init_and_check_need_no_key(cli, tiny, tmp_path, sentences, encoding, line_end):
    sentences = [f"{text} {n}" for n in range(3) for text in sentences]
    path = save(tmp_path, csv_in(encoding, sentences, line_end))
    model = f"hyperparameters.model_name_or_path={tiny('bert')}"
    written = cli("init", path, model, "--out", tmp_path / "a.yaml")
    assert written.code == 0, written.err
    assert "encoding:" not in (tmp_path / "a.yaml").read_text(encoding="utf-8")
    preview = cli("check", tmp_path / "a.yaml", "--json").json["preview"]
    assert [row["text"] for row in preview] == sentences[:5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["It’s “ok” – £5…", "Não é ação", "café <meta charset=utf-16>"])
def test_a_short_text_that_is_rich_in_symbols_is_read(tmp_path, text, encoding):
    path = save(tmp_path, f"{text}\n".encode(encoding))
    with open_table(str(path), Layout(format="lines"), Cache.open()) as table:
        assert list(table.rows()) == [(1, [text])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_large_file_of_emoji_is_read(tmp_path, encoding):
    sentences = [f"😀😊😀😊 ok {n}" for n in range(60_000)]
    assert rows_of(save(tmp_path, csv_in(encoding, sentences))) == labelled(sentences)


@pytest.mark.parametrize(
    ("last", "encoding"), [(["café"], "utf-8"), (["café"], "cp1252"), (RUSSIAN * 9, "cp1251")]
)
def test_the_first_letter_beyond_ascii_may_come_late(tmp_path, last, encoding):
    assert rows_of(save(tmp_path, csv_in(encoding, PLAIN + last))) == labelled(PLAIN + last)


def test_control_characters_do_not_make_ascii_another_encoding(tmp_path):
    sentences = ["\x1b[31mfailed\x1b[0m twice", "it passed"]
    path = save(tmp_path, csv_in("ascii", sentences))
    assert rows_of(path) == labelled(sentences)
    assert not any("encoding" in note for note in read(path).notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("sentences", [FRENCH, RUSSIAN, CHINESE, FRENCH + PLAIN])
def test_one_damaged_byte_in_utf8_is_refused_with_its_line(tmp_path, sentences, encoding):
    path = save(tmp_path, csv_in(encoding, sentences) + b"Tr\xe8s bon,a\n")
    with pytest.raises(UserError, match=f"line {len(sentences) + 2}: the file is read as UTF-8"):
        read(path)


def test_a_guess_is_shown_with_a_word_as_it_was_read(tmp_path):
    notes = read(save(tmp_path, csv_in("koi8-r", RUSSIAN))).notes
    assert "the encoding is koi8-r, as in 'Очень' (data.encoding)" in notes[0]


@pytest.mark.parametrize(
    ("sentences", "encoding"), [(RUSSIAN, "cp866"), (["スープ", "パン"], "iso2022_jp")]
)
def test_the_key_reads_what_cannot_be_guessed_and_spares_unicode(tmp_path, sentences, encoding):
    for saved_as in (encoding, "utf-8", "utf-16"):
        path = save(tmp_path, csv_in(saved_as, sentences))
        assert rows_of(path, encoding=encoding) == labelled(sentences)


def test_trainings_encoding_is_not_forced_on_a_later_file(tmp_path):
    schema = read(save(tmp_path, csv_in("cp1251", RUSSIAN)), encoding="cp1251").schema

    def later(saved_as, **keys):
        path = save(tmp_path, csv_in(saved_as, RUSSIAN), "later.csv")
        return texts(load_scored(str(path), schema, Cache.open(), keys)[1])

    assert later("cp1251") == later("utf-8") == RUSSIAN
    with pytest.raises(UserError, match=r"looks like koi8-r, .* was cp1251.* data\.encoding"):
        later("koi8-r")
    assert later("koi8-r", encoding="koi8-r") == RUSSIAN


def test_a_folders_short_texts_share_one_guess(tmp_path):
    rows = [*labelled(FRENCH), ("naïve", "a"), ("£5", "b")]  # Too short to be guessed alone.
    for number, (text, label) in enumerate(rows):
        (tmp_path / label).mkdir(exist_ok=True)
        save(tmp_path / label, text.encode("cp1252"), f"{number}.txt")
    save(tmp_path / "a", RUSSIAN[0].encode(), "unicode.txt")
    assert sorted(rows_of(tmp_path)) == sorted([*rows, (RUSSIAN[0], "a")])


def test_requests_does_not_warn_of_chardet():
    command = [sys.executable, "-c", "import nlptrials, requests"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
