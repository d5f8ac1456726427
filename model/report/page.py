"""The quality report for people: tables and notes, and one self-contained HTML page of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from feat2vec.model.errors import show
from feat2vec.model.inference.model import TrainedModel

HEADINGS = {
    "mpr": "percentile rank ↓",
    "top1": "top-1",
    "hit10": "hit@10",
    "ndcg10": "NDCG@10",
    "precision10": "precision@10",
    "recall10": "recall@10",
    "mse": "squared error ↓",
    "mae": "absolute error ↓",
    "log_loss": "log loss ↓",
}
STYLE = """
:root { color-scheme: light dark; --accent: #3566d6; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem } small, figcaption { opacity: .7 }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .15rem 1.2rem .15rem 0 }
thead th { border-bottom: 1px solid var(--line) }
tr.first td { font-weight: 600; padding-top: .6rem }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(26rem, 1fr)); gap: 0 2rem }
.bar { background: var(--accent); height: .8rem; border-radius: 2px }
figure { margin: 0 } svg { width: 100% } svg text { fill: currentColor; font-size: 11px }
"""


def figure_tables(tasks: Iterable[dict[str, Any]]) -> Iterator[tuple[list[str], list[list[str]]]]:
    """A header and rows for each set of metrics. A task's first row is the model's."""
    tables = defaultdict(list)
    for task in tasks:
        name, examples = task["name"], f"{task['examples']:,}"
        for method, figures in task["methods"].items():
            values = [f"{v:.3f}" if abs(v) < 1000 else f"{v:.4g}" for v in figures.values()]
            tables[tuple(figures)].append([name, examples, method, *values])
            name = examples = ""
    for metrics, rows in tables.items():
        yield ["held out", "examples", "method", *(HEADINGS.get(m, m) for m in metrics)], rows


def notes(report: dict[str, Any]) -> Iterator[str]:
    if not report["tasks"]:
        yield "No scores: there is too little data to hold any out, or nothing to predict."
    for task in report["tasks"]:
        if not task["methods"]:
            yield f"{task['name']} is empty or the same everywhere, so it teaches nothing."
    for name, table in report.get("tables", {}).items():
        for ref, unknown in table["unknown_ids"].items():
            yield (
                f"{unknown['count']:,} of {table['records']:,} rows of {name} name an unknown "
                f"{ref}, such as {show(unknown['example'])}. They are stored, but unused."
            )
    for name, fields in report.get("noise", {}).items():
        yield (
            f"In {name}, these agree with no other field and count for little: "
            f"{', '.join(fields)}. Give a field a `weight` to keep it."
        )
    for name, share in report.get("kept_neighbours", {}).items():
        yield f"{name} keep {share:.0%} of their ten nearest neighbours from the model before."


def report_page(model: TrainedModel) -> str:
    report = model.report
    sizes = ", ".join(f"{t['records']:,} {name}" for name, t in report["tables"].items())
    body = [
        f"<h1>Model {escape(model.version)}</h1>",
        f"<p>{escape(sizes)}. Trained in {report['seconds']} s.</p>",
        *(f"<p>{escape(note)}</p>" for note in notes(report)),
    ]
    if report["tasks"]:
        body.append("<h2>Quality on held-out data</h2>")
        body.append(
            "<p>From a trial model that never saw that data. ↓ marks where less is better.</p>"
        )
        body += [_table(header, rows) for header, rows in figure_tables(report["tasks"])]
        about = (f"{task['name']}: {task['about']}" for task in report["tasks"] if task["methods"])
        body.append(f"<small>{'<br>'.join(map(escape, about))}</small>")
    for curve in report["curves"]:
        body.append(
            f"<h2>Learning curves: {escape(', '.join(curve['tables']))}</h2><div class=grid>"
        )
        body.append(_chart("Training loss", curve["loss"], curve["chosen"]))
        if None not in curve["score"]:
            body.append(_chart("Held-out score", curve["score"], curve["chosen"]))
        body.append("</div>")
    for name, shares in report["contributions"].items():
        body.append(f"<h2>What makes {escape(name)} neighbours</h2><table>")
        body += [
            f"<tr><td>{escape(field)}<td>{share:.0%}<td style='width:24rem'>"
            f"<div class=bar style='width:{max(share, 0):.0%}'></div>"
            for field, share in sorted(shares.items(), key=lambda item: -item[1])
        ]
        body.append("</table>")
    for name, samples in report["neighbours"].items():
        body.append(f"<h2>Sample neighbours in {escape(name)}</h2><div class=grid>")
        for sample in samples:
            rows = [[near["record"], f"{near['score']:.2f}"] for near in sample["nearest"]]
            body.append(_table([sample["record"], ""], rows, has_groups=False))
        body.append("</div>")
    return (
        "<!doctype html><html lang=en><meta charset=utf-8>"
        "<meta name=viewport content='width=device-width'>"
        f"<title>feat2vec report</title><style>{STYLE}</style>\n" + "\n".join(body)
    )


def _table(header: list[str], rows: list[list[str]], has_groups: bool = True) -> str:
    head = "".join(f"<th>{escape(cell)}" for cell in header)
    lines = (
        ("<tr class=first>" if has_groups and row[0] else "<tr>")
        + "".join(f"<td>{escape(cell)}" for cell in row)
        for row in rows
    )
    return f"<table><thead><tr>{head}<tbody>{''.join(lines)}</table>"


def _chart(title: str, values: Sequence[float], chosen: int) -> str:
    low, high = min(values), max(values)

    def x(epoch: int) -> float:
        return round(50 + 340 * (epoch - 1) / max(len(values) - 1, 1), 1)

    heights = (round(150 - 140 * (value - low) / (high - low or 1), 1) for value in values)
    points = " ".join(f"{x(epoch)},{y}" for epoch, y in enumerate(heights, 1))
    return (
        f"<figure><svg viewBox='0 0 400 175' role=img aria-label='{title}'>"
        "<path d='M50 10V150H390' fill=none stroke='var(--line)'/>"
        f"<path d='M{x(min(chosen, len(values)))} 10V150' stroke=currentColor stroke-dasharray=3 />"
        f"<polyline points='{points}' fill=none stroke='var(--accent)' stroke-width=2 />"
        f"<text x=44 y=14 text-anchor=end>{high:.3g}</text>"
        f"<text x=44 y=152 text-anchor=end>{low:.3g}</text><text x=48 y=166>1</text>"
        f"<text x=392 y=166 text-anchor=end>{len(values)}</text></svg>"
        f"<figcaption>{title} by epoch; {chosen} were chosen.</figcaption></figure>"
    )
