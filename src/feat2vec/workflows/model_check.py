"""The model check: holds back a model whose final fit failed, or whose lead over its own baseline
has clearly fallen."""

from collections.abc import Mapping
from math import hypot

from feat2vec.model.report.final_model import failures
from feat2vec.service.store.registry import Registry, Scores
from feat2vec.workflows.errors import Refused

MAX_RELATIVE_DROP, MAX_STANDARD_ERRORS, MAX_DROP = 0.2, 3.0, 0.01
"""A lead has fallen only if it drops by more than all of these limits."""

Score = Mapping[str, float]


def regressions(models: Registry, scores: Scores) -> list[str]:
    """What is wrong with the final model, and the tasks at which these scores are clearly worse
    than the served model's."""
    found = failures(scores)
    for served in models.history()[:1]:
        for task in sorted(served.scores.keys() & scores.keys()):
            old, new = served.scores[task], scores[task]
            # Release 0.1 stored no leads, and measured its tasks in other ways.
            if "baseline" in old and "baseline" in new and has_fallen(old, new):
                found.append(
                    f"the lead over the baseline in {task} fell from {old['value']:.3f} to "
                    f"{new['value']:.3f}"
                )
    return found


def has_fallen(old: Score, new: Score) -> bool:
    """Among more items every method scores less, so a lead may shrink as far as its baseline did,
    or as the candidates grew. But noise lowers the baseline too, so the lead must not vanish."""
    scale = 1.0
    if new["value"] > 2 * new["error"]:
        scale = min(old.get("candidates", 1) / new.get("candidates", 1), 1)
        if old["baseline"] > 0:
            lowest = max(new["baseline"] - new["baseline_error"], 0)
            scale = min(lowest / (old["baseline"] + old["baseline_error"]), scale)
    expected = scale * old["value"]
    noise = MAX_STANDARD_ERRORS * hypot(scale * old["error"], new["error"])
    return expected - new["value"] > max(MAX_RELATIVE_DROP * abs(expected), noise, MAX_DROP)


def refusal(version: str, fallen: list[str]) -> Refused:
    return Refused(
        f"the model check refused {version}, so any served model stays, with the present records: "
        f"{'; '.join(fallen)}. Look for the cause in its report, or serve "
        f"it anyway with `feat2vec models promote {version} --force`"
    )


def check_final_model(scores: Scores) -> None:
    """For an import that the served model cannot serve, and so cannot arrive without a new one."""
    if found := failures(scores):
        raise Refused(
            "the model check refused the model, and the served one cannot serve this import, so "
            f"nothing was changed: {'; '.join(found)}. --force overrides this"
        )
