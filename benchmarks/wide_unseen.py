"""The data sets of wide.py that were added after the recipe was chosen.

All but SQuAD are NLTK's corpora, unzipped in DATA/nltk_data/corpora, as conda-forge's nltk_data
package has them: conll2002, framenet_v17, knbc, nps_chat, problem_reports, product_reviews_1 and
_2, pros_cons, reuters and senseval. A set with no test file of its own keeps every fifth row, or
source, for the test.
"""

import html
import json
import random
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

from wide_sets import Reader, Rows, tagged_sentences

CORPORA = "nltk_data/corpora"
TEST_EVERY = 5
REUTERS_EIGHT = {"acq", "crude", "earn", "grain", "interest", "money-fx", "ship", "trade"}
FRAMES = ("Calendric_unit", "Causation", "Kinship", "People", "Statement", "Weapon")

Source = TypeVar("Source")


def of_split(sources: Sequence[Source], split: str) -> list[Source]:
    return [each for at, each in enumerate(sources) if (at % TEST_EVERY == 0) == (split == "test")]


def lines_of(path: Path, encoding: str = "latin-1") -> list[str]:
    return path.read_text(encoding=encoding).rstrip("\n").split("\n")


def once_each(rows: Rows) -> Rows:
    return list({row[0]: row for row in rows if row[0].strip()}.values())


def chat_acts(data: Path, split: str) -> Rows:
    """NPS Chat's 15 dialogue acts, most of them rare. Each text is in lower case, and kept once."""
    rooms = sorted((data / CORPORA / "nps_chat").glob("*posts.xml"))
    posts = [post for room in rooms for post in ElementTree.parse(room).iter("Post")]
    rows = [[(post.text or "").strip().lower(), post.attrib["class"]] for post in posts]
    return of_split(once_each(rows), split)


def bug_reports(data: Path, split: str) -> Rows:
    """Which of five projects a report's title is from. Most words have a tag after a slash."""
    rows = []
    for project in ("apache", "eclipse", "firefox", "linux", "openoffice"):
        lines = lines_of(data / CORPORA / "problem_reports" / project)
        titles = {" ".join(word.rsplit("/", 1)[0] for word in line.split()) for line in lines}
        rows += [[title, project] for title in of_split(sorted(titles), split) if title.strip()]
    return rows


def pros_cons(data: Path, split: str) -> Rows:
    """What reviewers listed for and against a product."""
    rows = []
    for label in ("Pros", "Cons"):
        lines = lines_of(data / CORPORA / "pros_cons" / f"Integrated{label}.txt")
        texts = {html.unescape(re.sub(f"</?{label}>", "", line)).strip() for line in lines}
        rows += [[text, label.lower()] for text in of_split(sorted(texts - {""}), split)]
    return rows


def blogs_ja(data: Path, split: str) -> Rows:
    """The topics of the KNB corpus's Japanese sentences. A source is a post."""
    topics = {"Gourmet": "グルメ", "Keitai": "携帯電話", "Kyoto": "京都観光", "Sports": "スポーツ"}
    rows = []
    for file, topic in topics.items():
        lines = lines_of(data / CORPORA / "knbc/corpus2" / f"{file}.tsv", "euc_jis_2004")
        sentences = [line.split("\t")[:2] for line in lines]
        posts = of_split(sorted({name.split("-")[0] for name, _ in sentences}), split)
        # A title begins with its topic, in brackets.
        texts = [
            re.sub("^［.*?］", "", text) for name, text in sentences if name.split("-")[0] in posts
        ]
        rows += [[text, topic] for text in texts if text.strip()]
    return rows


def _reuters(data: Path, split: str) -> list[tuple[str, list[str]]]:
    folder = data / CORPORA / "reuters"
    lines = [line.split() for line in lines_of(folder / "cats.txt") if line.startswith(split)]
    return [(html.unescape("\n".join(lines_of(folder / file))), topics) for file, *topics in lines]


def reuters8(data: Path, split: str) -> Rows:
    """The whole articles whose only topic is one of eight."""
    articles = [(text, ";".join(topics)) for text, topics in _reuters(data, split)]
    return [[text, topic] for text, topic in articles if topic in REUTERS_EIGHT]


def reuters_headlines(data: Path, split: str) -> Rows:
    """Several of 90 topics a row, most of them rare."""
    return [[text.split("\n")[0], ";".join(topics)] for text, topics in _reuters(data, split)]


def frames(data: Path, split: str) -> Rows:
    """Which of six frames a sentence evokes, if it has any of them. A source is a document."""
    rows = []
    for file in of_split(sorted((data / CORPORA / "framenet_v17/fulltext").glob("*.xml")), split):
        for sentence in ElementTree.parse(file).iterfind("{*}sentence"):
            evoked = {each.get("frameName") for each in sentence.iterfind("{*}annotationSet")}
            if own := [frame for frame in FRAMES if frame in evoked]:
                rows.append([sentence.findtext("{*}text", ""), ";".join(own)])
    return once_each(rows)


def review_strength(data: Path, split: str) -> Rows:
    """The mean of a sentence's opinions, from -3 to 3. A source is a product."""
    products = sorted((data / CORPORA).glob("product_reviews_[12]/*.txt"))
    rows = []
    for product in of_split([file for file in products if file.stem != "README"], split):
        for line in lines_of(product):
            marks, _, text = line.partition("##")
            opinions = [int(each) for each in re.findall(r"\[([+-][123])\]", marks)]
            if opinions and text.strip():
                rows.append([text.strip(), f"{statistics.fmean(opinions):.2f}"])
    return rows


def conll2002(data: Path, name: str) -> Rows:
    return tagged_sentences(data / CORPORA / "conll2002" / name, 0, 2, " ")


def entities_es(data: Path, split: str) -> Rows:
    """CoNLL-2002's Spanish."""
    return conll2002(data, {"train": "esp.train", "test": "esp.testb"}[split])


def answerable(data: Path, split: str) -> Rows:
    """A question of SQuAD 2.0, and the sentence that does or seems to answer it."""
    articles = json.loads((data / "squad/dev-v2.0.json").read_bytes())["data"]
    rows = []
    for paragraph in (each for own in of_split(articles, split) for each in own["paragraphs"]):
        sentences = list(re.finditer(r"\S.*?(?:[.!?](?=\s+[A-Z])|$)", paragraph["context"], re.S))
        for question in paragraph["qas"]:
            for answer in (question["answers"] or question["plausible_answers"])[:1]:
                sentence = next(each for each in sentences if each.end() > answer["answer_start"])
                label = "unanswered" if question["is_impossible"] else "answered"
                rows.append([question["question"].strip(), sentence[0], label])
    return rows


def same_sense(data: Path, split: str) -> Rows:
    """Whether two of Senseval-2's passages use `interest`, or `serve`, in the same sense."""
    rows, chance = [], random.Random(0)
    for word in ("interest", "serve"):
        marked = "\n".join(lines_of(data / CORPORA / "senseval" / f"{word}.pos"))
        found = re.findall(r'senseid="(.*?)".*?<context>(.*?)</context>', marked, re.S)
        senses = {" ".join(re.sub("<.*?>", "", text).split()): sense for sense, text in found}
        texts = of_split(list(senses), split)
        for text in texts:
            same = chance.random() < 0.5
            others = [t for t in texts if t != text and (senses[t] == senses[text]) == same]
            if others:
                rows.append([text, chance.choice(others), "same" if same else "different"])
    return rows


UNSEEN_SETS: dict[str, Reader] = {
    read.__name__: read
    for read in (
        *(chat_acts, bug_reports, pros_cons, blogs_ja, reuters8, reuters_headlines),
        *(frames, review_strength, entities_es, answerable, same_sense),
    )
}
