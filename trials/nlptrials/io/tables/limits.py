"""Limits on what a file may hold, far above real use. docs/data.md lists them."""

from nlptrials.errors import UserError

ROW_CHARACTERS = 10_000_000
COLUMNS = 16_384
LABELS = 10_000
LABEL_CELLS = 1_000_000_000  # Rows times labels, for multi-label targets.
JSON_DEPTH = 32
JSON_DOCUMENT_CHARACTERS = 256 << 20  # Only JSON Lines are streamed.
YAML_CHARACTERS = 32 << 20
FREE_EXPANSION_BYTES = 256 << 20
EXPANSION_RATIO = 200


def check_expansion(source: str, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, EXPANSION_RATIO * packed):
        raise UserError(
            f"{source} expands to over {FREE_EXPANSION_BYTES >> 20} MiB and {EXPANSION_RATIO} "
            "times its size, which is the limit. If it is real data, save it as plain CSV."
        )


def check_columns(source: str, count: int) -> None:
    if count > COLUMNS:
        raise UserError(
            f"{source} has over {COLUMNS:,} columns, which is the limit. "
            "Save it with one row for each text."
        )


def document_too_long(source: str) -> UserError:
    return UserError(
        f"{source} is over {JSON_DOCUMENT_CHARACTERS:,} characters long, which is the limit for "
        "JSON that does not have a whole row on each line. Save it as JSON Lines: for a list of "
        "rows, `jq -c '.[]'` does that."
    )


def row_too_long(place: str) -> UserError:
    return UserError(
        f"{place}: the row is over {ROW_CHARACTERS:,} characters long, which is the limit. "
        "Check that the file has line ends, or shorten the text."
    )
