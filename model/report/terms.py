"""The report's terms in plain words."""

from typing import NamedTuple

from feat2vec.model.report.tasks import LINEAR, MODEL, POPULARITY, TF_IDF


class Metric(NamedTuple):
    name: str
    meaning: str
    lower_is_better: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} ↓" if self.lower_is_better else self.name


METRICS = {
    "mpr": Metric(
        "percentile rank",
        "How far down the list the right answer stands: 0 is the top, and guessing gives 0.5.",
        lower_is_better=True,
    ),
    "top1": Metric("top-1", "How often the first answer is right."),
    "hit10": Metric("hit@10", "How often the right answer is among the first ten."),
    "ndcg10": Metric(
        "NDCG@10",
        "How many right answers are among the first ten, and how near the top: 0 is none, and 1 "
        "is a perfect list.",
    ),
    "precision10": Metric("precision@10", "The share of the first ten answers that are right."),
    "recall10": Metric("recall@10", "The share of the right answers that are among the first ten."),
    "coverage": Metric("coverage", "The share of all candidates that reach anybody's first ten."),
    "mse": Metric(
        "squared error", "The mean square of the distance from the truth.", lower_is_better=True
    ),
    "mae": Metric("absolute error", "The mean distance from the truth.", lower_is_better=True),
    "log_loss": Metric(
        "log loss",
        "How surprised the predicted probabilities are by the truth: 0 is sure and right.",
        lower_is_better=True,
    ),
    "accuracy": Metric("accuracy", "How often the likelier answer is right."),
}

METHODS = {
    MODEL: "This model.",
    POPULARITY: "A baseline that gives everybody the answers by their frequencies, or the mean.",
    f"recent {POPULARITY}": "A baseline that gives everybody what was chosen most lately.",
    TF_IDF: "A baseline that goes by shared words and values, and counts rare ones more.",
    LINEAR: "A baseline that gives each word and value a weight: ridge or logistic regression.",
    "item neighbourhood": "A baseline that gives what was chosen by those who chose the same.",
}

_QUESTIONS = {
    "known users": "Recommending what a known user chooses next, of what is new to them",
    "known users, with what they had": "Recommending what a known user chooses next, new or not",
    "the rest of a basket": "Completing a basket from its first items",
    "new users": "Recommending to a stranger, from their first choices",
    "new users, by attributes": "Recommending to a stranger, from their attributes alone",
    "new items": "Recommending items that nobody has chosen yet",
    "neighbours of old items": "Finding items that the same people choose",
    "neighbours of new items": "Finding such items for one that nobody has chosen yet",
    "counts": "Predicting how often words stand together",
}


def is_field_task(task_name: str) -> bool:
    """Such a task is named `table.field`, and any other `table: kind`."""
    return "." in task_name.partition(": ")[0]


def question(task_name: str) -> str:
    """What a task asks of the model."""
    kind = task_name.partition(": ")[2]
    if is_field_task(task_name):
        return f"Guessing a record's {task_name.partition('.')[2]} from its other fields"
    if kind.startswith("label "):
        return f"Predicting {kind.removeprefix('label ')}"
    return _QUESTIONS.get(kind, task_name)
