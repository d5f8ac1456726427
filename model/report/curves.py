"""The report's learning curves, as SVG."""

from collections.abc import Sequence
from html import escape
from typing import Any


def curves_section(curve: dict[str, Any]) -> str:
    ran, chosen = len(curve["loss"]), curve["chosen"]
    if chosen < ran:
        choice = f"The dashed line marks epoch {chosen}: the best, after a minimum of training."
    elif chosen > ran:
        choice = "With so little data an epoch is short, so the final model is given more of them."
    else:
        choice = ""
    charts = [_chart("Training loss", "The error on the training data.", curve["loss"], chosen)]
    if None not in curve["score"]:
        about = "How well it does on data that it never saw. Higher is better."
        charts.append(_chart("Held-out score", about, curve["score"], chosen))
    return (
        f"<h2>How it learned {escape(' and '.join(curve['tables']))}</h2>"
        f"<p>An epoch is one pass over the data, and the trial ran {ran}. {choice}</p>"
        f"<div class=grid>{''.join(charts)}</div>"
    )


def _chart(title: str, about: str, values: Sequence[float], chosen: int) -> str:
    low, high = min(values), max(values)

    def x(epoch: int) -> float:
        return round(50 + 340 * (epoch - 1) / max(len(values) - 1, 1), 1)

    heights = [round(150 - 140 * (value - low) / (high - low or 1), 1) for value in values]
    points = " ".join(f"{x(epoch)},{y}" for epoch, y in enumerate(heights, 1))
    mark = f"<path class=chosen d='M{x(chosen)} 10V150'/>" if chosen < len(values) else ""
    return (
        f"<figure><svg viewBox='0 0 400 175' role=img aria-label='{title} by epoch'>"
        f"<path class=axes d='M50 10V150H390'/>{mark}<polyline points='{points}'/>"
        f"<circle cx={x(len(values))} cy={heights[-1]} r=3 />"
        f"<text x=44 y=14 text-anchor=end>{high:.3g}</text>"
        f"<text x=44 y=152 text-anchor=end>{low:.3g}</text><text x=48 y=166>epoch 1</text>"
        f"<text x=392 y=166 text-anchor=end>{len(values)}</text></svg>"
        f"<figcaption><b>{title}.</b> {about}</figcaption></figure>"
    )
