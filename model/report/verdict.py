"""Whether the model beats its baselines, task by task and in one sentence."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from feat2vec.model.report.tasks import MODEL, Task
from feat2vec.model.report.terms import METRICS

LEVEL_ERRORS = 2
"""A lead of no more than so many standard errors may be chance, and counts as level."""

Outcome = Literal["better", "level", "worse"]
Methods = Mapping[str, Mapping[str, float]]


class Comparison(NamedTuple):
    """The model and its best baseline, by a task's first metric."""

    task: Task
    outcome: Outcome
    baseline: str
    metric: str


def best_method(methods: Methods, metric: str) -> str:
    choose = min if METRICS[metric].lower_is_better else max
    return choose(methods, key=lambda method: methods[method][metric])


def compare(task: Task) -> Comparison:
    methods = task["methods"]
    metric = next(iter(methods[MODEL]))
    baseline = best_method({name: own for name, own in methods.items() if name != MODEL}, metric)
    ours, theirs = methods[MODEL][metric], methods[baseline][metric]
    error = task.get("lead_errors", {}).get(baseline, 0)  # release 0.1 did not record it
    if abs(ours - theirs) <= LEVEL_ERRORS * error:
        return Comparison(task, "level", baseline, metric)
    outcome: Outcome = "better" if best_method(methods, metric) == MODEL else "worse"
    return Comparison(task, outcome, baseline, metric)


def verdict(comparisons: Sequence[Comparison]) -> str:
    counts, total = Counter(each.outcome for each in comparisons), len(comparisons)
    if not total:
        return "This model could not be tested, so nobody knows whether it is good."
    phrases: dict[Outcome, str] = {
        "better": "beats the best simple baseline",
        "level": "is level with the best simple baseline",
        "worse": "loses to a simple baseline",
    }
    first, *others = (outcome for outcome in phrases if counts[outcome])
    if not others:
        where = {1: "its one test", 2: "both tests"}.get(total, f"all {total} tests")
        return f"This model {phrases[first]} in {where}."
    rest = [f"{'loses' if each == 'worse' else 'is level'} in {counts[each]}" for each in others]
    start = f"This model {phrases[first]} in {counts[first]} of {total} tests"
    return f"{', '.join([start, *rest[:-1]])}, and {rest[-1]}."
