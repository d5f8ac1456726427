"""A final model that is constant, or far worse than its trial. This is kept among its scores, where
the model check finds it however the model comes to be promoted."""

from collections.abc import Mapping

_SUFFIX = ", final model"


def failed_score(
    task: str, skill: float, trial: float, is_constant: bool
) -> dict[str, dict[str, float]]:
    return {task + _SUFFIX: {"value": skill, "trial": trial, "is_constant": float(is_constant)}}


def failures(scores: Mapping[str, Mapping[str, float]]) -> list[str]:
    """What is wrong with the final model, in words."""
    found = []
    for name, score in scores.items():
        if "trial" not in score:
            continue
        if score["is_constant"]:
            problem = "predicts the same for every record, so see that the label and fields vary"
        else:
            problem = (
                f"is far worse than its trial: its lead over guessing fell from "
                f"{score['trial']:.3f} to {score['value']:.3f}, so try another `seed`"
            )
        found.append(f"{name.removesuffix(_SUFFIX)}: the final model {problem}")
    return found
