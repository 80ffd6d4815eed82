"""How a labelling stands, in words: for the page and the terminal."""

from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.labelling.learner import RECENT_LABELS
from nlptrials.labelling.session import RANDOM_EVERY, Session

STOPPED_PAYING = 0.02  # The share of answers that the recent labels change.


def progress_line(session: Session) -> str:
    rows, path = len(session.sheet.cells.rows), session.sheet.path
    return f"{len(session.answers):,} of {rows:,} rows are labelled, and saved in {path.name}."


def score_lines(session: Session) -> list[str]:
    score, changed = session.score, session.changed_share
    if score is None:
        return [
            f"No score yet: one row in {RANDOM_EVERY} is drawn at random, and a score takes "
            f"{FEWEST_SCORED} of those."
        ]
    title = score.metric
    if score.is_agreement:
        title = f"agreement ({score.metric}) with the model-labelled rows"
    ends = " (95% interval {:.2f} to {:.2f})".format(*score.interval) if score.interval else ""
    lines = [f"On a fair sample of {score.rows:,} rows, the {title} is {score.value:.2f}{ends}."]
    if changed is not None:
        verdict = "have stopped paying" if changed < STOPPED_PAYING else "may still pay"
        lines.append(
            f"More labels {verdict}: {RECENT_LABELS} of them change {changed:.1%} of the answers."
        )
    return lines
