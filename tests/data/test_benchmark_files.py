import io
import os
import random
import tarfile

import numpy as np
import pytest

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import (
    find_benchmark,
    imdb,
    load_benchmark,
    load_dev,
    load_test,
    submission_lines,
)
from nlptrials.errors import UserError
from support.made_up import MRPC, SST2, write

# The sizes of the copies that $NLPTRIALS_DATA is expected to hold: train, dev, test. QQP, MNLI,
# IMDB and QNLI's train file are samples there, and may also be whole.
ROWS = {
    "cola": [(8551, 1043, 1063)],
    "sst2": [(67349, 872, 1821)],
    "mrpc": [(3668, 408, 1725)],
    "stsb": [(5749, 1500, 1379)],
    "rte": [(2490, 277, 3000)],
    "wnli": [(635, 71, 146)],
    "qnli": [(104743, 5463, 5463), (320, 5463, 5463)],
    "qqp": [(363846, 40430, 390965), (10000, 9, 9)],
    "mnli": [(392702, 9815, 9832, 9796, 9847), (480, 5, 5, 5, 5)],
    "imdb": [(25000, 25000), (5000, 2500)],
}


def settings(task, root=None, **keys):
    return DataConfig(task=task, root=root and str(root), download_data=False, **keys)


def texts(rows, column=0):
    return rows.texts[column].to_pylist()


@pytest.fixture
def sst2(tmp_path, cold_cache):
    def load(train, **keys):
        write(tmp_path / "glue/SST-2", SST2 | {"train.tsv": "sentence\tlabel\n" + train})
        return load_benchmark(settings("SST-2", tmp_path, **keys), cold_cache)

    return load


@pytest.mark.real_data
@pytest.mark.parametrize("task", ROWS)
def test_every_task_has_its_published_row_counts(task, cold_cache):
    corpus = load_benchmark(settings(task), cold_cache)
    tests = {} if task == "imdb" else load_test(settings(task), cold_cache)
    counts = (*corpus.rows().values(), *map(len, tests.values()))
    assert counts in ROWS[task]
    assert any("not benchmark scores" in w for w in corpus.warnings) == (counts != ROWS[task][0])
    assert len(corpus.train.texts) == 1 + corpus.schema.pairs
    assert corpus.schema.kind == "regression" or len({*corpus.train.gold}) == len(
        corpus.schema.labels
    )


@pytest.mark.real_data
def test_mrpc_from_its_raw_files_equals_glues_own_split(cold_cache):
    raw = os.path.join(os.environ["NLPTRIALS_DATA"], "glue", "MRPC")
    built = load_benchmark(settings("MRPC", path_to_mrpc=raw), cold_cache)
    assert built.digests() == load_benchmark(settings("mrpc"), cold_cache).digests()
    assert built.validation.gold.sum() == 279  # The majority baseline is 68.4%.


def test_quotes_null_and_odd_line_breaks_are_text(sst2):
    rows = ['"5 stars', "null", "NA", "one\x85two\u2028three", "\ufeffmark", 'end"']
    assert texts(sst2("".join(f"{row}\t1\r\n" for row in rows)).train) == rows


def test_rows_with_too_few_fields_are_named_and_counted(tmp_path, cold_cache):
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
    good = "1\t2\t3\tWhy?\tHow come?\t1\n"
    files = {"train.tsv": header + good + "4\t5\t6\n" * 2 + good, "dev.tsv": header + good}
    write(tmp_path / "glue/QQP", files)
    corpus = load_benchmark(settings("qqp", tmp_path), cold_cache)
    assert len(corpus.train) == 2
    assert "train.tsv, line 3, 4: skipped 2 of its rows" in corpus.warnings[0]


def test_a_short_test_row_is_an_error_as_it_would_shift_the_submission(tmp_path, cold_cache):
    write(tmp_path / "glue/SST-2", {"test.tsv": "index\tsentence\n0\n1\tfine\n"})
    with pytest.raises(UserError, match=r"test\.tsv, line 2: 1 fields, not 2"):
        load_test(settings("sst2", tmp_path), cold_cache)


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        ("fine\t1\nodd\t2\n", {}, "train.tsv, line 3: the label '2' is not one of 0, 1"),
        ("", {}, "has no train rows"),
        ("fine\t1\n", {"kind": "regression"}, "output_mode.* SST-2 is classification"),
        ("fine\t1\n", {"holdout": 0.1}, "takes 0 of 1 training rows"),
    ],
)
def test_a_mistake_is_named(sst2, train, keys, message):
    with pytest.raises(UserError, match=message):
        sst2(train, **keys)


def test_a_misspelt_task_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean mrpc"):
        find_benchmark("MPRC")


def test_scores_stay_fractions_even_when_written_whole(tmp_path, cold_cache):
    write(tmp_path / "STS-B", {"dev.tsv": "sentence1\tsentence2\tscore\na\tb\t0.4\nc\td\t1\n"})
    schema, dev = load_dev(settings("STS-B", tmp_path), cold_cache)
    assert schema.kind == "regression" and dev[""].gold.dtype == np.float32
    assert dev[""].gold.tolist() == pytest.approx([0.4, 1.0])


def test_mnli_takes_the_gold_label_and_scores_both_dev_sets(tmp_path, cold_cache):
    text = "sentence1\tsentence2\tlabel1\tgold_label\n" + "a\tb\tneutral\tcontradiction\n" * 4
    names = ("train.tsv", "dev_matched.tsv", "dev_mismatched.tsv")
    write(tmp_path / "glue/MNLI", dict.fromkeys(names, text))
    corpus = load_benchmark(settings("mnli", tmp_path), cold_cache)
    assert corpus.preview[0] == {"text": "a", "pair": "b", "label": "contradiction"}
    assert corpus.rows() == {"train": 4, "validation": 4, "validation_mismatched": 4}
    with pytest.raises(UserError, match="repeats a training row"):  # The four rows are alike.
        load_benchmark(settings("mnli", tmp_path, holdout=0.25), cold_cache)
    held = load_benchmark(settings("mnli", tmp_path, holdout=0.25, include_seen=True), cold_cache)
    assert held.rows() == {"train": 3, "validation": 1, "test": 4, "test_mismatched": 4}


def test_a_holdout_is_a_seeded_stratified_share_of_train_and_dev_is_the_test(sst2):
    train = "".join(f"row {n}\t{int(n < 20)}\n" for n in range(100))
    corpus = sst2(train, holdout=0.2)
    assert np.bincount(corpus.validation.gold).tolist() == [16, 4]
    assert sorted(texts(corpus.train) + texts(corpus.validation)) == sorted(
        texts(sst2(train).train)
    )
    assert texts(corpus.test) == ["thin stuff ", "a delight "]
    assert sst2(train, holdout=0.2).digests() == corpus.digests()
    assert sst2(train, holdout=0.2, split_seed=1).digests() != corpus.digests()


def test_path_to_mrpc_splits_on_both_ids(tmp_path, cold_cache):
    corpus = load_benchmark(settings("MRPC", path_to_mrpc=str(write(tmp_path, MRPC))), cold_cache)
    assert texts(corpus.validation) == ["Shares fell ."]
    assert texts(corpus.train) == ['"We won , he said .', "The vote is today .", "Oil rose ."]


def test_imdb_reads_the_same_from_its_folder_and_its_archive(tmp_path, cold_cache):
    reviews = {
        f"aclImdb/{split}/{label}/{n}_5.txt": f"{label} {n}<br />\x85\t"
        for split in ("train", "test")
        for label in ("neg", "pos", "unsup")
        for n in (10, 2)
    }
    write(tmp_path / "open/imdb", reviews)
    (tmp_path / "packed/imdb").mkdir(parents=True)
    with tarfile.open(tmp_path / "packed/imdb/aclImdb_v1.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "open/imdb/aclImdb", "aclImdb")
    corpus = load_benchmark(settings("imdb", tmp_path / "open"), cold_cache)
    assert texts(corpus.train) == [
        f"{x}<br />\x85\t" for x in ("neg 2", "pos 2", "neg 10", "pos 10")
    ]
    assert corpus.train.gold.tolist() == [0, 1, 0, 1]
    assert (
        corpus.digests()
        == load_benchmark(settings("imdb", tmp_path / "packed"), cold_cache).digests()
    )
    assert "data.holdout" in corpus.warnings[-1]
    held = load_benchmark(settings("imdb", tmp_path / "open", holdout=0.5), cold_cache)
    assert not any("data.holdout" in warning for warning in held.warnings)


def pack_imdb(root, extra):
    files = {f"./aclImdb/{split}/pos/1_9.txt": b"Grand." for split in ("train", "test")} | extra
    (root / "imdb").mkdir()
    with tarfile.open(root / "imdb/aclImdb_v1.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return root / "imdb/aclImdb_v1.tar.gz"


def test_no_member_of_an_archive_is_written_to_disk(tmp_path, cold_cache):
    pack_imdb(tmp_path, {"../escaped": b"x", f"{tmp_path}/escaped": b"x"})
    assert texts(load_benchmark(settings("imdb", tmp_path), cold_cache).train) == ["Grand."]
    assert not list(tmp_path.rglob("escaped"))


def test_an_archive_cannot_grow_past_its_limit(tmp_path, cold_cache, monkeypatch):
    monkeypatch.setattr(imdb, "MAX_UNPACKED_BYTES", 100_000)
    pack_imdb(tmp_path, {"one": bytes(60_000), "two": bytes(60_000)})
    with pytest.raises(UserError, match="more than 100,000 bytes"):
        load_benchmark(settings("imdb", tmp_path), cold_cache)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-2000], lambda raw: raw[:9999] + b"?" + raw[10_000:]]
)
def test_a_cut_or_altered_archive_is_an_error(tmp_path, cold_cache, damage):
    archive = pack_imdb(tmp_path, {"rows": random.Random(0).randbytes(50_000)})
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match="not a whole tar"):
        load_benchmark(settings("imdb", tmp_path), cold_cache)


@pytest.mark.parametrize(
    ("task", "predictions", "written"),
    [
        ("stsb", [5.07, -0.2, 2.5], "0\t5.000\n1\t0.000\n2\t2.500\n"),
        ("mrpc", ["equivalent", "not_equivalent"], "0\t1\n1\t0\n"),
        ("wnli", ["entailment"], "0\t1\n"),
        ("rte", ["entailment"], "0\tentailment\n"),
    ],
)
def test_a_submission_has_glues_spellings_and_range(task, predictions, written):
    lines = submission_lines(find_benchmark(task), predictions)
    assert "".join(lines) == "index\tprediction\n" + written
