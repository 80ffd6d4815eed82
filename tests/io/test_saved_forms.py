"""However a table was saved, it gives the rows of the clean file, or a refusal that says why."""

import csv
import gzip
import io
import json
import unicodedata

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nlptrials import UserError
from support.saved import EXPECTED, HEADER, ROWS, delimited, read, rows_of, save

TABLE = [HEADER, *ROWS]
CLEAN = delimited(TABLE)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FRAME = pd.DataFrame(RECORDS)


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def padded(row):
    return ", ".join(delimited([[cell]]).rstrip("\n") for cell in row) + "\n"


FORMS = {
    "clean": CLEAN,
    "semicolons": delimited(TABLE, delimiter=";"),
    "tabs": delimited(TABLE, delimiter="\t"),
    "pipes": delimited(TABLE, delimiter="|"),
    "all quoted": delimited(TABLE, quoting=csv.QUOTE_ALL),
    "single quotes": delimited(TABLE, quotechar="'"),
    "all in single quotes": delimited(TABLE, quotechar="'", quoting=csv.QUOTE_ALL),
    "backslashes": delimited(TABLE, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "space after separator": "".join(map(padded, TABLE)),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": delimited(TABLE, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "title": "Reviews, as of May\n\n" + CLEAN,
    "padded title": "Reviews,,\n,,\n" + CLEAN,
    "export details": "Exported by,Sam,Sales\nRows,8,all\n" + CLEAN,
    "separator line": "sep=;\n" + delimited(TABLE, delimiter=";"),
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "blank rows": delimited([[], HEADER, *ROWS[:3], [], ["", "", ""], ["  "], *ROWS[3:], []]),
    "empty last columns": delimited([[*row, "", ""] for row in TABLE]),
    "totals": CLEAN + "Total,,\n",
    "two files joined": delimited([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
    "names in other case": delimited([["ID", " Text ", "LABEL "], *ROWS]),
    "names in german": delimited([["Nr", "Kommentar", "Urteil"], *ROWS]),
    "columns reversed": delimited([row[::-1] for row in TABLE]),
    "no header": delimited(ROWS),
    "no header, label first": delimited([[label, text] for text, label in EXPECTED]),
    "no header, semicolons": delimited([[b, a] for a, b in EXPECTED], delimiter=";"),
    "no header, a title": "# Exported in May\n" + delimited(ROWS),
    "labels in other case": CLEAN.replace("neutral", " Neutral ", 1),
    "pandas index": FRAME.to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": JSON_LINES,
    "json lines from windows": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json lines, keys in other case": JSON_LINES.replace('"label"', '"Label"', 3),
    "json lines, gzip": gzip.compress(JSON_LINES.encode()),
    "json": json.dumps(RECORDS, indent=2),
    "json as jq prints it": "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
    "json lines with commas": JSON_LINES.replace("}\n", "},\n"),
    "json lines of lists": "".join(json.dumps(row) + "\n" for row in TABLE),
    "two json files joined": f"{json.dumps(RECORDS[:3])}\n{json.dumps(RECORDS[3:])}\n",
    "json inside an object": json.dumps({"version": 1, "data": RECORDS}),
    "json lists": json.dumps(TABLE),
    "json columns": json.dumps(FRAME.to_dict("list")),
    **{f"pandas {o}": FRAME.to_json(orient=o) for o in ("columns", "index", "split")},
    "parquet": FRAME.to_parquet(),
    "parquet, gzip": gzip.compress(FRAME.to_parquet()),
    "xlsx": workbook(TABLE),
    "xlsx with a title": workbook([["Reviews"], [], *[[None, *row] for row in TABLE]]),
    "xlsx after a cover sheet": workbook([["Read me first"]], TABLE, []),
    "xlsx without a header": workbook([[int(n), *rest] for n, *rest in ROWS]),
}


@pytest.mark.parametrize("name", ["data.csv", "data.xlsx", "data.json"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows_under_any_extension(tmp_path, form, name):
    assert rows_of(save(tmp_path, FORMS[form], name)) == EXPECTED


WORDS = st.sampled_from(["soup", "très", "€5", "it's", '"hot"', '12"', "a,b", "c;d", "e|f", "NA"])
GAPS = st.sampled_from([" ", " ", " ", ", ", "; ", "\n", "\t"])
TEXTS = st.lists(st.tuples(WORDS, GAPS).map("".join), min_size=2, max_size=8).map("".join)


@settings(
    derandomize=True,
    database=None,
    max_examples=400,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    texts=st.lists(TEXTS, min_size=6, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    order=st.permutations([0, 1, 2]),
    width=st.sampled_from([2, 3]),
    top=st.sampled_from(["header", "title", "nothing"]),
)
def test_a_table_in_a_random_dialect_is_read_back_or_refused_as_ambiguous(
    tmp_path, texts, separator, quoting, line_end, encoding, order, width, top
):
    expected = [(f"We had {text}dish {n}", "ab"[n % 2]) for n, text in enumerate(texts)]
    rows = [[text, label, n + 1] for n, (text, label) in enumerate(expected)]
    rows = [["text", "label", "id"], *rows][top == "nothing" :]
    rows = [["Reviews"], []] * (top == "title") + [
        [r[at] for at in order if at < width] for r in rows
    ]
    content = delimited(rows, delimiter=separator, quoting=quoting, lineterminator=line_end)
    path = save(tmp_path, content.encode(encoding))
    try:  # One accent among made-up words does not tell the encoding, so the key does.
        found = rows_of(path, encoding=encoding)
    except UserError as error:
        assert "Set data.quote" in str(error) or "Set data.separator" in str(error)
        found = rows_of(path, encoding=encoding, quote="double", separator=separator)
    assert found == expected


@settings(
    derandomize=True,
    database=None,
    max_examples=100,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r")), min_size=2, max_size=6)
)
def test_any_text_survives_csv_and_json(tmp_path, texts):
    expected = [(unicodedata.normalize("NFC", f"{t}{n}"), "ab"[n % 2]) for n, t in enumerate(texts)]
    records = [{"text": text, "label": label} for text, label in expected]
    as_csv = delimited([["text", "label"], *expected], quoting=csv.QUOTE_ALL)
    for content in (as_csv, json.dumps(records, ensure_ascii=False)):
        assert rows_of(save(tmp_path, content)) == expected


def test_an_unclosed_quote_in_a_tsv_loses_no_row(tmp_path):
    expected = [('"5 stars', "a"), ("fine by me", "b"), ('"Hi" he said', "a"), ('"All of it"', "b")]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in expected)
    assert rows_of(save(tmp_path, content)) == expected
    assert any("data.quote" in note for note in read(save(tmp_path, content)).notes)


def test_quotes_that_pair_up_across_whole_rows_are_refused_until_a_key_settles_it(tmp_path):
    path = save(tmp_path, 'text\tlabel\n"5 stars\ta\nfine\tb\nit is 12"\ta\nno\tb\n')
    with pytest.raises(UserError, match=r"data\.csv, line 2: .* data\.quote"):
        read(path)
    assert len(rows_of(path, quote="none")) == 4
    assert len(rows_of(path, quote="double")) == 2


def test_rows_that_stray_quotes_may_have_joined_are_reported(tmp_path):
    path = save(tmp_path, 'text,label\n"a, b",x\n"5 stars,y\nsize 12",x\nfine,y\n')
    assert "line 3: a quoted text runs over lines" in read(path).warnings[0]


def test_one_stray_quote_in_a_proper_csv_is_kept_and_reported(tmp_path):
    path = save(tmp_path, CLEAN + '9,"5 stars,positive\n10,"Yes, good",positive\n')
    assert rows_of(path) == [*EXPECTED, ('"5 stars', "positive"), ("Yes, good", "positive")]
    assert "line 11: a quote" in read(path).warnings[0]


def test_a_quoted_text_past_the_sampled_rows_is_still_unquoted(tmp_path):
    rows = [[f"row number {n}", "ab"[n % 2]] for n in range(1500)] + [['say "a, b"', "a"]]
    for dialect in ({}, {"quotechar": "'"}):
        path = save(tmp_path, delimited([["text", "label"], *rows], **dialect))
        assert rows_of(path) == list(map(tuple, rows))


def test_a_short_row_is_refused_with_its_line_or_skipped_and_counted(tmp_path):
    rows = [[*row, "a", "b", "c"] for row in TABLE]
    path = save(tmp_path, [*rows[:3], ROWS[2], *rows[4:], ROWS[3]])
    with pytest.raises(UserError, match=r"data\.csv, line 4: the row has 3 of the table's 6"):
        read(path)
    assert rows_of(path, bad_rows="skip") == EXPECTED[:2] + EXPECTED[3:]
    assert "line 4 and 1 more" in read(path, bad_rows="skip").warnings[0]


def test_an_unquoted_separator_is_text_only_in_the_last_column(tmp_path):
    with pytest.raises(UserError, match="line 11: the row has 4 cells"):
        read(save(tmp_path, CLEAN + "9,Good, and cheap,positive\n"))
    rows = [("a", "one two three"), ("b", "four five; six"), ("a", "it is seven"), ("b", "x y z")]
    path = save(tmp_path, "".join(f"{label};{text}\n" for label, text in rows))
    assert rows_of(path) == [(text, label) for label, text in rows]


def test_a_first_row_that_could_be_either_is_refused_until_a_key_settles_it(tmp_path):
    path = save(tmp_path, [["What did you think of us?", "Code"], *EXPECTED])
    with pytest.raises(UserError, match=r"line 1: .* data\.header"):
        read(path)
    assert rows_of(path, header=True) == EXPECTED
    assert len(rows_of(path, header=False)) == len(EXPECTED) + 1


def test_a_short_first_text_with_a_rare_label_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(UserError, match=r"data\.header"):
        read(save(tmp_path, [["love it", "delighted"], *EXPECTED]))


def test_a_class_called_like_a_column_is_not_taken_for_a_header(tmp_path):
    rows = [[["question", "comment"][n % 2], f"Is this row {n} here"] for n in range(6)]
    assert rows_of(save(tmp_path, rows)) == [(text, label) for label, text in rows]


def test_skip_rows_and_separator_read_what_cannot_be_guessed(tmp_path):
    path = save(tmp_path, "x@y\nz\n" + delimited(EXPECTED, delimiter="@"))
    assert rows_of(path, skip_rows=2, separator="@") == EXPECTED


def test_two_sheets_of_data_are_refused_until_one_is_named(tmp_path):
    path = save(tmp_path, workbook(TABLE, TABLE[:5]))
    with pytest.raises(UserError, match=r"data\.sheet to one of: Sheet, Sheet1"):
        read(path)
    assert rows_of(path, sheet="sheet1") == EXPECTED[:4]


def test_each_guess_is_shown_with_its_key(tmp_path):
    content = "Reviews\n\n" + delimited(TABLE, delimiter=";", quotechar="'")
    notes = " ".join(read(save(tmp_path, content.encode("cp1252"))).notes)
    for key in ("encoding", "separator", "quote", "skip_rows", "header", "text", "label", "kind"):
        assert f"(data.{key})" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("text,label\n", "no rows"),
        (",,\n,,\n", "only empty cells"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "old Excel file"),
        (b"\x80\x04\x95" + bytes(99), "pickle"),
        (bytes(range(256)) * 9, "not a text file"),
        ("<!DOCTYPE html><p>Sign in</p>", "web page"),
        (FORMS["xlsx"][:900], "damaged workbook"),
        (FORMS["parquet"][:-20], "damaged Parquet"),
        (FORMS["gzip"][:-20], "damaged gzip"),
        (JSON_LINES + '{"text": "cut', "line 9: not valid JSON"),
        (json.dumps(RECORDS)[:-1], "closing ]"),
        (JSON_LINES + '{"label": 1, "label": 2}', "line 9: .* twice"),
        ("// May\n" + FORMS["json"], "line 1: .* a comment"),
        ("/* May,\n2024 */\n" + FORMS["json"], "line 1: .* a comment"),
        ("# May\n" + JSON_LINES, "line 1: .* a comment"),
        (JSON_LINES + "# The end\n", "line 9: .* a comment"),
        (FORMS["json"].replace('"2",', '"2", // Check this'), "line 8: .* a comment"),
        (f"```json\n{FORMS['json']}\n```\n", "line 1: .* Markdown fence"),
        (JSON_LINES + "```\n", "line 9: .* Markdown fence"),
        (FORMS["json"].replace("}\n]", "},\n]"), "line 4[12]: .* Remove the comma"),
        (FORMS["json"].replace('"2",', '"2"'), "line 9: not valid JSON"),
        (FORMS["json"].replace('"2",', '"2", "id": "2",'), "'id' is there twice in .*He said"),
        (json.dumps([*RECORDS, 7]), "row 9: '7' is not an object"),
        (FORMS["json as jq prints it"] + "7", "line 41: '7' is not an object"),
        ("[]", "no rows"),
        (JSON_LINES + "7\n", "line 9: '7' is not an object"),
        ("text,label,label\none,a,b\ntwo,b,a\n", "2 columns named 'label'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_file_that_holds_no_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, content))


def test_a_nested_json_field_is_a_column(tmp_path):
    records = [{"text": "é\n" * (n % 97) + str(n), "meta": {"label": n % 2}} for n in range(9)]
    path = save(tmp_path, json.dumps(records, indent=1))
    assert rows_of(path, label="meta.label") == [
        (r["text"], str(r["meta"]["label"])) for r in records
    ]


def test_half_an_emoji_in_json_is_replaced_and_reported(tmp_path):
    path = save(tmp_path, JSON_LINES + '{"text": "cut \\ud83d", "label": "neutral"}')
    assert rows_of(path)[-1] == ("cut \ufffd", "neutral")
    assert "line 9" in read(path).warnings[0]
