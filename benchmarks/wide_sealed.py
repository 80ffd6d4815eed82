"""The data sets of wide.py that choose no setting, so --dev is refused for them.

They are NLTK's corpora, laid out as for wide_unseen.py: brown, comparative_sentences, conll2002,
mac_morpho, movie_reviews, rte, twitter_samples and wordnet, and sentiment/vader_lexicon beside
them. `rte_test` also reads GLUE's RTE. Move a set to wide_unseen.py before it chooses a setting.
"""

import html
import itertools
import json
import random
import re
from pathlib import Path
from xml.etree import ElementTree

from wide_sets import SETS, Reader, Rows
from wide_unseen import CORPORA, conll2002, lines_of, of_split, once_each

NOUN_KINDS = ("act", "animal", "artifact", "body", "cognition", "food", "location", "person")


def _synsets(data: Path, part: str) -> list[tuple[str, str, str]]:
    """Each one's kind, first word, and gloss, which is a definition and then quoted examples."""
    folder = data / CORPORA / "wordnet"
    kinds = dict(line.split()[:2] for line in lines_of(folder / "lexnames"))
    entries = [line.split(" | ") for line in lines_of(folder / f"data.{part}") if line[0] != " "]
    return [(kinds[head.split()[1]], head.split()[4], gloss.strip()) for head, gloss, *_ in entries]


def definitions(data: Path, split: str) -> Rows:
    """Which of eight kinds of noun WordNet defines."""
    rows = [[gloss.split('; "')[0], kind[5:]] for kind, _, gloss in _synsets(data, "noun")]
    return of_split(once_each([row for row in rows if row[1] in NOUN_KINDS]), split)


def usage(data: Path, split: str) -> Rows:
    """Whether a verb's example fits a definition, or another sense. A source is a verb."""
    senses: dict[str, list[list[str]]] = {}
    for _, verb, gloss in _synsets(data, "verb"):
        if '; "' in gloss:
            senses.setdefault(verb, []).append([part.strip('"; ') for part in gloss.split('; "')])
    rows, chance = [], random.Random(0)
    for own in of_split([each for each in senses.values() if len(each) > 1], split):
        for sense in own:
            fits = chance.random() < 0.5
            shown = sense if fits else chance.choice([each for each in own if each is not sense])
            rows.append([sense[1], shown[0], "fits" if fits else "other sense"])
    return rows


def comparisons(data: Path, split: str) -> Rows:
    """Whether a sentence compares. Tags enclose one that does, and its relations follow it."""
    lines = lines_of(data / CORPORA / "comparative_sentences/labeledSentences.txt")
    rows = [
        [line.strip(), "comparison" if before.startswith("<cs-") else "other"]
        for before, line in itertools.pairwise(lines)
        if not re.match(r"\s*(</?cs-|\*\*\*|[123]_|\()", line)
    ]
    return of_split(once_each(rows), split)


def genres(data: Path, split: str) -> Rows:
    """Five of the Brown corpus's genres, from one sentence. A source is a document."""
    folder, rows = data / CORPORA / "brown", []
    for file, genre in of_split([line.split() for line in lines_of(folder / "cats.txt")], split):
        if genre in ("government", "hobbies", "learned", "news", "romance"):
            sentences = [re.sub(r"/[^/\s]+(?!\S)", "", line) for line in lines_of(folder / file)]
            rows += [[sentence.strip(), genre] for sentence in sentences]
    return once_each(rows)


def sections_pt(data: Path, split: str) -> Rows:
    """Which section of a Brazilian newspaper a sentence is from. A source is a section's day."""
    sections = {"ag": "agro", "di": "dinheiro", "es": "esporte", "il": "ilustrada", "mu": "mundo"}
    rows = []
    for start, section in sections.items():
        for file in of_split(sorted((data / CORPORA / "mac_morpho").glob(f"{start}*.txt")), split):
            text = " ".join(line.rsplit("_", 1)[0] for line in lines_of(file))
            rows += [[sentence, section] for sentence in re.split(r"(?<= \.) ", text)]
    # A page's header names its section.
    return once_each([row for row in rows if not re.search("Editoria :|PáGINA :", row[0])])


def tweets(data: Path, split: str) -> Rows:
    """Whether a tweet had a smile or a frown, which is taken out. A source is an author."""
    by_author: dict[int, Rows] = {}
    for mood in ("positive", "negative"):
        for line in lines_of(data / CORPORA / "twitter_samples" / f"{mood}_tweets.json", "utf-8"):
            tweet = json.loads(line)
            text = re.sub(r">?[:;=]['\- ]?[()DPp]+", "", html.unescape(tweet["text"]))
            by_author.setdefault(tweet["user"]["id"], []).append([text.strip(), mood])
    return once_each([row for own in of_split(list(by_author.values()), split) for row in own])


def film_reviews(data: Path, split: str) -> Rows:
    """Whole reviews, of about 650 words."""
    files = of_split(sorted((data / CORPORA / "movie_reviews").glob("*/*.txt")), split)
    return [["\n".join(lines_of(file)), file.parent.name] for file in files]


def valence(data: Path, split: str) -> Rows:
    """How pleasant VADER's raters found a word, from -4 to 4. A source is a four-letter stem."""
    lines = lines_of(data / "nltk_data/sentiment/vader_lexicon/vader_lexicon.txt")
    rows = once_each([line.split("\t")[:2] for line in lines if re.match(r"[a-z]{4,}\t", line)])
    stems = set(of_split(sorted({word[:4] for word, _ in rows}), split))
    return [row for row in rows if row[0][:4] in stems]


def entities_nl(data: Path, split: str) -> Rows:
    """CoNLL-2002's Dutch. The mark `-DOCSTART-` stays, as a word that is no entity."""
    return conll2002(data, {"train": "ned.train", "test": "ned.testb"}[split])


def mentions_nl(data: Path, split: str) -> Rows:
    """Which types of entity a Dutch sentence has, if it has any."""
    rows = []
    for text, tags in conll2002(data, {"train": "ned.train", "test": "ned.testa"}[split]):
        if types := sorted(set(re.findall(r"B-(\w+)", tags))):
            rows.append([text.removeprefix("-DOCSTART- "), ";".join(types)])
    return once_each(rows)


def rte_test(data: Path, split: str) -> Rows:
    """GLUE's RTE, with the test rows of the first three challenges, whose labels GLUE hides."""
    known = SETS["rte"]
    if split == "train":
        return known(data, split)
    rows, seen = [], {row[0].strip() for row in known(data, "train") + known(data, "test")}
    for file in sorted((data / CORPORA / "rte").glob("rte?_test.xml")):
        for pair in ElementTree.parse(file).iter("pair"):
            entailed = pair.get("value", pair.get("entailment")) in ("TRUE", "YES")
            texts = [pair.findtext(part, "").strip() for part in "th"]
            rows.append([*texts, "entailment" if entailed else "not_entailment"])
    return [row for row in rows if row[0] not in seen]


SEALED_SETS: dict[str, Reader] = {
    read.__name__: read
    for read in (
        *(definitions, comparisons, genres, sections_pt, tweets, film_reviews),
        *(valence, entities_nl, mentions_nl, usage, rte_test),
    )
}
