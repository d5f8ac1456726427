"""What the report's page says about known figures."""

import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest

from feat2vec.model.report import tasks
from feat2vec.model.report.page import report_page
from feat2vec.model.report.terms import METHODS, METRICS

MARKUP = "<img src=x onerror=alert(1)>"


def task(ours, theirs, metric="ndcg10", examples=1000, **others):
    """Each method is right on its own share of the examples, drawn at random."""
    random, shares = np.random.default_rng(0), {"feat2vec": ours, "popularity": theirs} | others
    figures = {
        method: {metric: random.permutation(examples) < round(share * examples)}
        for method, share in shares.items()
    }
    return tasks.task("likes: known users", "", figures, np.zeros(examples))


@pytest.fixture
def page_of(model):
    trained = model._trained
    return lambda **parts: report_page(replace(trained, report=trained.report | parts))


WINS, LEVEL, LOSES = task(0.3, 0.2), task(0.3, 0.2, examples=20), task(0.3, 0.2, "mse")


@pytest.mark.parametrize(
    ("scored", "sentence"),
    [
        ([WINS], "beats the best simple baseline in its one test."),
        ([WINS, task(0.2, 0.3, "mpr")], "beats the best simple baseline in both tests."),
        ([LOSES] * 3, "loses to a simple baseline in all 3 tests."),
        ([LOSES, WINS], "beats the best simple baseline in 1 of 2 tests, and loses in 1."),
        ([LEVEL, WINS, LOSES], "in 1 of 3 tests, is level in 1, and loses in 1."),
        ([task(0, 0)], "is level with the best simple baseline in its one test."),
        ([], "could not be tested"),
    ],
)
def test_it_opens_with_a_verdict(page_of, scored, sentence):
    assert sentence in re.search("<main><h1>(.*?)</h1>", page_of(tasks=scored))[1]


def test_the_best_baseline_counts_and_the_best_figure_is_bold(page_of):
    page = page_of(tasks=[task(0.3, 0.1, **{"tf-idf": 0.4})])
    assert "loses to" in page and "0.300 against 0.400 for tf-idf" in page
    assert re.findall("<td><b>(.*?)</b>", page) == ["0.400"]
    assert "On 20 examples, that gap may be chance" in page_of(tasks=[LEVEL])


def test_each_term_is_explained_in_its_section(page_of, model):
    sections = page_of(tasks=[*model.report["tasks"], WINS]).split("<h2>Tests by")[1:]
    meanings = {metric.heading: metric.meaning for metric in METRICS.values()} | METHODS
    assert len(sections) == 2
    for section in sections:
        terms = set(re.findall("<th(?: scope=row)?>([^<]+)", section.split("<h2>")[0])) - {"method"}
        assert len(terms) > 2 and all(meanings[term] in section for term in terms)


@pytest.mark.parametrize(("chosen", "is_marked"), [(2, True), (3, False), (25, False)])
def test_curves_name_no_epoch_beyond_their_end(page_of, chosen, is_marked):
    curve = {"tables": ["items"], "loss": [3, 2, 1], "score": [1, 2, 2], "chosen": chosen}
    section = page_of(curves=[curve]).split("<h2>How it learned")[1].split("<h2>")[0]
    assert ("class=chosen" in section) == ("marks epoch 2" in section) == is_marked
    assert "the trial ran 3" in section and "25" not in re.sub("<.*?>", "", section)


def test_shares_are_positive_and_the_id_is_called_history(page_of):
    page = page_of(contributions={"items": {"id": 0.8, "title": 0.27, "price": -0.07}})
    shares = re.findall("<th scope=row>(\\w+)<td>(\\S+?%)", page)
    assert shares == [("history", "75%"), ("title", "25%"), ("price", "0%")]


def test_text_stays_text(page_of):
    page = page_of(
        tasks=[WINS | {"name": f"items.{MARKUP}", "about": MARKUP}],
        contributions={"items": {MARKUP: 1}},
        neighbours={"items": [{"record": MARKUP, "nearest": [{"record": MARKUP, "score": 1}]}]},
    )
    assert "<img" not in page and unescape(page).count(MARKUP) == 8
