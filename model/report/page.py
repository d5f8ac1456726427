"""The quality report for people: tables and notes, and one self-contained HTML page of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from feat2vec.model.errors import show
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.report.curves import curves_section
from feat2vec.model.report.final_model import failures
from feat2vec.model.report.tasks import MODEL, Task
from feat2vec.model.report.terms import METHODS, METRICS, is_field_task, question
from feat2vec.model.report.verdict import Comparison, best_method, compare, verdict

STYLE = """
:root { color-scheme: light dark; --line: #8884; --accent: light-dark(#2554c0, #92b4ff);
  --quiet: light-dark(#575f6e, #a6adba) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 1.5rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25; text-wrap: balance }
h2 { margin: 2.4rem 0 .5rem; font-size: 1.2rem }
small, dd, figcaption { color: var(--quiet) } small { display: block; font-weight: 400 }
ul { padding: 0 } li { display: flex; gap: .8rem; margin: .5rem 0 }
li > b { flex: 0 0 3.6rem } .better { color: light-dark(#17694a, #7fd8b0) }
.worse { color: light-dark(#b3261e, #ff9d94) }
dl { font-size: .87rem } dt, dd { display: inline; margin: 0 } dt { font-weight: 600 }
table { width: 100%; margin: .7rem 0; border-collapse: collapse; font-size: .87rem;
  font-variant-numeric: tabular-nums }
caption { text-align: left; font-size: 1rem; font-weight: 600 }
th, td { padding: .2rem 0 .2rem .6rem; border-bottom: 1px solid var(--line); text-align: right;
  font-weight: 400; overflow-wrap: normal }
tr > :first-child { padding-left: 0; text-align: left; overflow-wrap: anywhere }
thead th { color: var(--quiet) }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr));
  gap: .5rem 2.5rem; align-items: start }
.shares { max-width: 30rem } .shares td:last-child { width: 55% }
.bar { background: var(--accent); height: .8rem; border-radius: 2px }
figure { margin: 0 } svg { width: 100%; fill: none } text { fill: currentColor; font-size: 11px }
polyline { stroke: var(--accent); stroke-width: 2 } circle { fill: var(--accent) }
.axes { stroke: var(--line) } .chosen { stroke: currentColor; stroke-dasharray: 3 }
"""


def figure_tables(tasks: Iterable[dict[str, Any]]) -> Iterator[tuple[list[str], list[list[str]]]]:
    """A header and rows for each set of metrics. A task's first row is the model's."""
    tables = defaultdict(list)
    for task in tasks:
        name, examples = task["name"], f"{task['examples']:,}"
        for method, figures in task["methods"].items():
            values = map(_figure, figures.values())
            tables[tuple(figures)].append([name, examples, method, *values])
            name = examples = ""
    for metrics, rows in tables.items():
        yield ["held out", "examples", "method", *(METRICS[m].heading for m in metrics)], rows


def notes(report: dict[str, Any]) -> Iterator[str]:
    for failure in failures(report.get("scores", {})):
        yield f"{failure}."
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
    tasks = [task for task in report["tasks"] if task["methods"]]
    tasks.sort(key=lambda task: is_field_task(task["name"]))  # they matter least to a shop
    comparisons = list(map(compare, tasks))
    sizes = ", ".join(f"{t['records']:,} {name}" for name, t in report["tables"].items())
    failed = "The final model failed its check, so the trial's scores below do not hold for it."
    body = [
        f"<h1>{failed if failures(report['scores']) else verdict(comparisons)}</h1>",
        _summary(comparisons),
        f"<p>Model {escape(model.version)}: {escape(sizes)}. Trained in {report['seconds']} s.</p>",
        *(f"<p>{escape(note)}</p>" for note in notes(report)),
        *_scores(tasks),
        *map(curves_section, report["curves"]),
        *(
            _contributions(name, shares, model.schema.tables[name].id)
            for name, shares in report["contributions"].items()
        ),
        *(_neighbours(name, samples) for name, samples in report["neighbours"].items()),
    ]
    return (
        "<!doctype html><html lang=en><meta charset=utf-8>"
        "<meta name=viewport content='width=device-width'>"
        f"<title>feat2vec report</title><style>{STYLE}</style>\n<main>"
        + "\n".join(body)
        + "</main>"
    )


def _figure(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1000 else f"{value:.4g}"


def _summary(comparisons: Sequence[Comparison]) -> str:
    if not comparisons:
        return ""
    lines = []
    for task, outcome, baseline, metric in comparisons:
        ours, theirs = (_figure(task["methods"][method][metric]) for method in (MODEL, baseline))
        direction = "lower" if METRICS[metric].lower_is_better else "higher"
        figures = f"{task['name']}. {ours} against {theirs} for {baseline}; {direction} is better."
        if outcome == "level":
            figures += f" On {task['examples']:,} examples, that gap may be chance."
        lines.append(
            f"<li><b class={outcome}>{outcome.title()}</b>"
            f"<div>{escape(question(task['name']))}<small>{escape(figures)}</small></div>"
        )
    return (
        "<p>A baseline is a rule that needs no trained model, such as showing what is popular. The "
        "tests use held-out data: it was hidden from a trial model, which was trained like this "
        "one and then asked about it. The sections below explain each figure and baseline.</p>"
        f"<ul>{''.join(lines)}</ul>"
    )


def _scores(tasks: Iterable[Task]) -> Iterator[str]:
    """A section for each set of metrics, which explains its terms."""
    groups = defaultdict(list)
    for task in tasks:
        groups[tuple(task["methods"][MODEL])].append(task)
    for metrics, group in groups.items():
        methods = dict.fromkeys(method for task in group for method in task["methods"])
        terms = [(METRICS[metric].heading, METRICS[metric].meaning) for metric in metrics]
        terms += [(method, METHODS[method]) for method in methods]
        glossary = "".join(f"<div><dt>{term}:</dt> <dd>{about}</dd></div>" for term, about in terms)
        has_arrow = any(METRICS[metric].lower_is_better for metric in metrics)
        yield (
            f"<h2>Tests by {METRICS[metrics[0]].name}</h2><p>Each column's best is bold."
            f"{' ↓ marks where lower is better.' * has_arrow}</p><dl>{glossary}</dl>"
            f"<div class=grid>{''.join(map(_score_table, group))}</div>"
        )


def _score_table(task: Task) -> str:
    methods = task["methods"]
    best = {m: _figure(methods[best_method(methods, m)][m]) for m in methods[MODEL]}
    rows = []
    for method, figures in methods.items():
        shown = {metric: _figure(value) for metric, value in figures.items()}
        cells = (f"<td><b>{v}</b>" if v == best[m] else f"<td>{v}" for m, v in shown.items())
        rows.append(f"<tr><th scope=row>{method}{''.join(cells)}")
    about = f"{task['name']}; {task['about']}; {task['examples']:,} examples"
    head = "".join(f"<th>{METRICS[metric].heading}" for metric in best)
    return (
        f"<table><caption>{escape(question(task['name']))}<small>{escape(about)}</small></caption>"
        f"<thead><tr><th>method{head}<tbody>{''.join(rows)}</table>"
    )


def _contributions(table: str, shares: dict[str, float], id_name: str | None) -> str:
    """A field that slightly parts neighbours has a share below zero, which is shown as none."""
    total = sum(max(share, 0) for share in shares.values()) or 1
    rows = (
        f"<tr><th scope=row>{'history' if field == id_name else escape(field)}"
        f"<td>{(part := max(share, 0) / total):.0%}"
        f"<td><div class=bar style='width:{part:.0%}'></div>"
        for field, share in sorted(shares.items(), key=lambda item: -item[1])
    )
    history = " History is what a record owes to the people who chose it." * (id_name in shares)
    return (
        f"<h2>What makes {escape(table)} similar</h2><p>Each field's share in the likeness of "
        f"records to their nearest neighbours.{history}</p>"
        f"<table class=shares>{''.join(rows)}</table>"
    )


def _neighbours(table: str, samples: Iterable[dict[str, Any]]) -> str:
    tables = (
        f"<table><caption>{escape(sample['record'])}</caption>"
        + "".join(f"<tr><td>{escape(n['record'])}<td>{n['score']:.2f}" for n in sample["nearest"])
        + "</table>"
        for sample in samples
    )
    return (
        f"<h2>Sample neighbours in {escape(table)}</h2><p>Records drawn at random, each with those "
        "most like it. The figure is their likeness, where 1 is identical.</p>"
        f"<div class=grid>{''.join(tables)}</div>"
    )
