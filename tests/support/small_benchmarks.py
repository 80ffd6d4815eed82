"""A few rows in the layout of each benchmark that a shipped YAML or the manual names."""

from support.questions import made_questions, write_squad
from support.tagged import conll, made_sentences
from support.tiny import sample_rows

TEXTS = [row["text"] for row in sample_rows()]


def write_benchmarks(root):
    rows = [(str(i % 2), TEXTS[i], TEXTS[-i]) for i in range(60)]
    layouts = {
        "MRPC": ("Quality\t#1 ID\t#2 ID\t#1 String\t#2 String", "{0}\t1\t2\t{1}\t{2}"),
        "SST-2": ("sentence\tlabel", "{1}\t{0}"),
        "RTE": ("index\tsentence1\tsentence2\tlabel", "0\t{1}\t{2}\tentailment"),
        "MNLI": ("sentence1\tsentence2\tgold_label", "{1}\t{2}\tneutral"),
        "STS-B": (
            "index\tgenre\tfilename\tyear\told_index\tsource1\tsource2\tsentence1\tsentence2\tscore",
            "0\tg\tf\t2012\t1\tnone\tnone\t{1}\t{2}\t{0}.5",
        ),
    }
    for name, (header, line) in layouts.items():
        (root / "glue" / name).mkdir(parents=True)
        devs = ("dev_matched", "dev_mismatched") if name == "MNLI" else ("dev",)
        for split, part in (("train", rows[:50]), *((dev, rows[50:]) for dev in devs)):
            lines = [header, *(line.format(*row) for row in part)]
            (root / "glue" / name / f"{split}.tsv").write_text("\n".join(lines))
    for index, text in enumerate(TEXTS[100:160]):
        folder = (
            root
            / "imdb/aclImdb"
            / ("train", "train", "test")[index % 3]
            / ("neg", "pos")[index % 2]
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}_{(1, 9)[index % 2]}.txt").write_text(text)
    (root / "squad").mkdir()
    for split in ("train", "dev"):
        write_squad(root / "squad" / f"{split}-v1.1.json", made_questions(40))
    (root / "wnut17").mkdir()
    for seed, name in enumerate(
        ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    ):
        (root / "wnut17" / name).write_text(conll(made_sentences(40 - seed, seed)))
    return root
