"""Names that people give their columns, folded, with the likeliest first."""

TEXT = (
    *("text", "texts", "sentence", "reviewtext", "review", "commenttext", "comment", "body"),
    *("message", "content", "tweet", "document", "description", "utterance", "feedback"),
    *("question", "query", "abstract", "texte", "texto", "testo", "tekst"),
)
PAIRS = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")),
    *(("text1", "text2"), ("texta", "textb"), ("sentencea", "sentenceb"), ("text", "textpair")),
    *(("text", "pair"), ("question", "sentence"), ("question", "passage"), ("query", "passage")),
    ("question", "context"),
)
HEADINGS = ("subject", "title", "headline")
OF_HEADINGS = frozenset(  # In a column that the user names. Only the first three are guessed.
    {*HEADINGS, "betreff", "titel", "objet", "sujet", "titre", "asunto", "titulo"}
)

LABEL = ("label", "labels", "goldlabel", "target", "class", "y")
CATEGORY = ("category", "categories", "sentiment", "intent", "topic", "topics", "tags", "tag")
SCORE = ("score", "rating", "stars", "similarity")
OF_ROWS = ("id", "idx", "index", "row", "split")
NEITHER = (*OF_ROWS, "file", "date", "time", "timestamp", "url")

WORD = ("token", "tokens", "word", "words")
TAG = ("ner", "nertag", "nertags", "tag", "tags", "label", "labels", "upos", "pos")

QUESTION = ("question", "query")
CONTEXT = ("context", "passage", "paragraph", "document", "text")
ANSWER = ("answers.text", "answers", "answer", "answertext")
ANSWER_START = ("answers.answerstart", "answerstart")

OF_TEXT = frozenset({*TEXT, *HEADINGS, *(name for pair in PAIRS for name in pair)})
KNOWN = OF_TEXT | {*LABEL, *CATEGORY, *SCORE, *NEITHER, *ANSWER, *WORD}
