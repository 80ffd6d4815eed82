"""What each benchmark is: its labels, its files, and where they are published."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from nlptrials.config.section import suggest
from nlptrials.data.examples import Schema, answer_options
from nlptrials.errors import UserError

_GLUE = "https://dl.fbaipublicfiles.com/glue/data/"
_SENTEVAL = "https://dl.fbaipublicfiles.com/senteval/senteval_data/"
_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset/"
_WNUT = "https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac/"
_PAIR = ("sentence1", "sentence2")


@dataclasses.dataclass(frozen=True)
class HubCopy:
    """The same rows as Parquet files, with labels numbered in the order of the schema."""

    folder: str
    text: tuple[str, ...]
    repo: str = "nyu-mll/glue"
    revision: str = "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"


@dataclasses.dataclass(frozen=True)
class BenchmarkSpec:
    name: str
    description: str
    metric: str
    schema: Schema
    folder: str  # Under a data root.
    rows: Mapping[str, int]  # The official size of each split.
    urls: Mapping[str, str]  # Each with its file's SHA-256.
    hub: HubCopy | None
    text: tuple[str, ...] = _PAIR  # Columns of the TSV files.
    label: str = "label"
    header: tuple[str, ...] = ()  # For labelled files that have none.
    # The splits that are scored, by the suffix of their metrics.
    dev: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"": "dev"})
    test: str | None = None  # A labelled split that is scored once, after training.
    # The splits without labels, by the name of the file that GLUE's server expects.
    submissions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    with_diagnostic: bool = False  # Whether its model also writes a submission's AX.tsv.
    bounds: tuple[float, float] | None = None  # Of a regression target.
    file: str = "{}.tsv"  # A split's file, as published.

    @property
    def for_training(self) -> dict[str, str]:
        """The splits that a run reads. The dev sets have their keys of `dev`."""
        return {"train": "train", **self.dev} | ({"test": self.test} if self.test else {})

    @property
    def title(self) -> str:
        """The name in messages: GLUE's spelling for a GLUE task, such as SST-2."""
        return self.folder.partition("glue/")[2] or self.name


def _two(no: str, yes: str, pairs: bool, codes: tuple[str, str] = ("0", "1")) -> Schema:
    return Schema("classification", (no, yes), codes, positive_label=yes, pairs=pairs)


def _inference(*labels: str) -> Schema:
    positive = "entailment" if len(labels) == 2 else None
    return Schema("classification", labels, labels, positive_label=positive, pairs=True)


def _questions(no_answer: bool) -> Schema:
    return Schema("question_answering", pairs=True, options=answer_options(no_answer))


def _entities(*types: str) -> Schema:
    tags = ("O", *(f"{prefix}-{name}" for name in types for prefix in "BI"))
    return Schema("token_classification", tags, options={"scheme": "IOB2"})


def _glue(title: str, archive: str = "", sha256: str = "", **fields: Any) -> BenchmarkSpec:
    """A GLUE task. Its name, folder, hub copy and submission file follow from its title."""
    name = title.lower().replace("-", "")
    fields.setdefault("urls", {_GLUE + archive: sha256})
    fields.setdefault("hub", HubCopy(name, fields.get("text", _PAIR)))
    fields.setdefault("submissions", {f"{title}.tsv": "test"})
    return BenchmarkSpec(name, folder=f"glue/{title}", **fields)


_ALL = (
    _glue(
        "CoLA",
        description="Is this English sentence grammatical?",
        metric="mcc",
        schema=_two("unacceptable", "acceptable", pairs=False),
        rows={"train": 8_551, "dev": 1_043, "test": 1_063},
        archive="CoLA.zip",
        sha256="f212fcd832b8f7b435fb991f101abf89f96b933ab400603bf198960dfc32cbff",
        text=("sentence",),
        header=("source", "label", "mark", "sentence"),
    ),
    _glue(
        "SST-2",
        description="Sentiment of a sentence from a film review",
        metric="accuracy",
        schema=_two("negative", "positive", pairs=False),
        rows={"train": 67_349, "dev": 872, "test": 1_821},
        archive="SST-2.zip",
        sha256="d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
        text=("sentence",),
    ),
    _glue(
        "MRPC",
        description="Do two news sentences say the same?",
        metric="f1",
        schema=_two("not_equivalent", "equivalent", pairs=True),
        rows={"train": 3_668, "dev": 408, "test": 1_725},
        urls={
            _SENTEVAL + "msr_paraphrase_train.txt": (
                "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89"
            ),
            _SENTEVAL + "msr_paraphrase_test.txt": (
                "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784"
            ),
            _GLUE + "mrpc_dev_ids.tsv": (
                "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7"
            ),
        },
        hub=HubCopy("mrpc", _PAIR),
        text=("#1 String", "#2 String"),
        label="Quality",
    ),
    _glue(
        "STS-B",
        description="How alike in meaning two sentences are, from 0 to 5",
        metric="pearson",
        schema=Schema("regression", pairs=True),
        rows={"train": 5_749, "dev": 1_500, "test": 1_379},
        archive="STS-B.zip",
        sha256="e60a6393de5a8b5b9bac5020a1554b54e3691f9d600b775bd131e613ac179c85",
        label="score",
        bounds=(0.0, 5.0),
    ),
    _glue(
        "QQP",
        description="Do two Quora questions ask the same?",
        metric="f1",
        schema=_two("not_duplicate", "duplicate", pairs=True),
        rows={"train": 363_846, "dev": 40_430, "test": 390_965},
        archive="QQP-clean.zip",
        sha256="40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0",
        text=("question1", "question2"),
        label="is_duplicate",
    ),
    _glue(
        "MNLI",
        description="Does a premise entail a hypothesis, contradict it, or neither?",
        metric="accuracy",
        schema=_inference("entailment", "neutral", "contradiction"),
        rows={
            "train": 392_702,
            "dev_matched": 9_815,
            "dev_mismatched": 9_832,
            "test_matched": 9_796,
            "test_mismatched": 9_847,
        },
        archive="MNLI.zip",
        sha256="e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633",
        hub=HubCopy("mnli", ("premise", "hypothesis")),
        label="gold_label",
        dev={"": "dev_matched", "mismatched": "dev_mismatched"},
        submissions={"MNLI-m.tsv": "test_matched", "MNLI-mm.tsv": "test_mismatched"},
        with_diagnostic=True,
    ),
    _glue(
        "QNLI",
        description="Does a sentence answer a question?",
        metric="accuracy",
        schema=_inference("entailment", "not_entailment"),
        rows={"train": 104_743, "dev": 5_463, "test": 5_463},
        archive="QNLIv2.zip",
        sha256="e634e78627a29adaecd4f955359b22bf5e70f2cbd93b493f2d624138a0c0e5f5",
        text=("question", "sentence"),
    ),
    _glue(
        "RTE",
        description="Does a passage entail a sentence?",
        metric="accuracy",
        schema=_inference("entailment", "not_entailment"),
        rows={"train": 2_490, "dev": 277, "test": 3_000},
        archive="RTE.zip",
        sha256="6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee",
    ),
    _glue(
        "WNLI",
        description="Does a sentence still hold with its pronoun resolved this way?",
        metric="accuracy",
        schema=_two("not_entailment", "entailment", pairs=True),
        rows={"train": 635, "dev": 71, "test": 146},
        archive="WNLI.zip",
        sha256="ae0e8e4d16f4d46d4a0a566ec7ecceccfd3fbfaa4a7a4b4e02848c0f2561ac46",
    ),
    BenchmarkSpec(
        name="imdb",
        description="Sentiment of a whole film review",
        metric="accuracy",
        schema=_two("negative", "positive", pairs=False, codes=("neg", "pos")),
        folder="imdb",
        rows={"train": 25_000, "test": 25_000},
        urls={
            "http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz": (
                "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"
            )
        },
        hub=HubCopy(
            "plain_text", ("text",), "stanfordnlp/imdb", "e6281661ce1c48d982bc483cf8a173c1bbeb5d31"
        ),
        dev={"": "test"},
    ),
    BenchmarkSpec(
        name="squad",
        description="Which words of a Wikipedia paragraph answer a question?",
        metric="f1",
        schema=_questions(no_answer=False),
        folder="squad",
        rows={"train": 87_599, "dev": 10_570},
        urls={
            _SQUAD + "train-v1.1.json": (
                "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955"
            ),
            _SQUAD + "dev-v1.1.json": (
                "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9"
            ),
        },
        hub=HubCopy(
            "plain_text", (), "rajpurkar/squad", "7b6d24c440a36b6815f21b70d25016731768db1f"
        ),
        file="{}-v1.1.json",
    ),
    BenchmarkSpec(
        name="squad_v2",
        description="The same, where the paragraph may hold no answer",
        metric="f1",
        schema=_questions(no_answer=True),
        folder="squad",
        rows={"train": 130_319, "dev": 11_873},
        urls={
            _SQUAD + "train-v2.0.json": (
                "68dcfbb971bd3e96d5b46c7177b16c1a4e7d4bdef19fb204502738552dede002"
            ),
            _SQUAD + "dev-v2.0.json": (
                "80a5225e94905956a6446d296ca1093975c4d3b3260f1d6c8f68bc2ab77182d8"
            ),
        },
        hub=HubCopy(
            "squad_v2", (), "rajpurkar/squad_v2", "3ffb306f725f7d2ce8394bc1873b24868140c412"
        ),
        file="{}-v2.0.json",
    ),
    BenchmarkSpec(
        name="wnut17",
        description="Rare and new named entities in social media",
        metric="f1",
        schema=_entities("corporation", "creative-work", "group", "location", "person", "product"),
        folder="wnut17",
        rows={"train": 3_394, "dev": 1_009, "test": 1_287},
        urls={
            _WNUT + "wnut17train.conll": (
                "731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5"
            ),
            _WNUT + "emerging.dev.conll": (
                "e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8"
            ),
            _WNUT + "emerging.test.annotated": (
                "2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0"
            ),
        },
        hub=None,
        test="test",
    ),
)
BENCHMARKS: Mapping[str, BenchmarkSpec] = {benchmark.name: benchmark for benchmark in _ALL}
DIAGNOSTIC = _glue(
    "AX",
    description="GLUE's diagnostic pairs, which have MNLI's labels and no training set",
    metric="mcc",
    schema=BENCHMARKS["mnli"].schema,
    rows={"test": 1_104},
    archive="AX.tsv",
    sha256="0e13510b1bb14436ff7e2ee82338f0efb0133ecf2e73507a697dc210db3f05fd",
    hub=HubCopy("ax", ("premise", "hypothesis")),
    file="AX.tsv",
)


def find_benchmark(name: str) -> BenchmarkSpec:
    """Look a benchmark up in any spelling: sst2, SST-2."""
    plain = re.sub(r"[-_ ]", "", name.lower())
    for known, benchmark in BENCHMARKS.items():
        if known.replace("_", "") == plain:
            return benchmark
    raise UserError(f"{name!r} is not a benchmark. {suggest(plain, BENCHMARKS)}")
