from itertools import combinations

import numpy as np
import pytest
import torch

import feat2vec
from tests import data
from tests.model.helpers import plan_of, purity

FIELDS = {"a": "category", "b": "categories", "c": "category"}
RECORDS = [
    {
        "id": n,
        "a": "x" if n < 16 else "y",
        "b": [f"p{n % 4}", f"q{n % 4}"],
        "c": f"r{n}" if n else None,
    }
    for n in range(17)
]


@pytest.fixture
def plan():
    return plan_of(data.catalogue(RECORDS, FIELDS, objective="nce", alpha1=0.5, negatives=3))


def test_fields_are_drawn_by_parameter_count_among_those_present(plan):
    (nce,), random = plan.objectives(frozenset(["items"])), np.random.default_rng(0)
    for record, odds in ((1, np.sqrt([2, 8, 16])), (0, np.sqrt([2, 8, 0]))):
        drawn = np.bincount(nce.draw_fields(np.full(40_000, record), random), minlength=3)
        assert drawn / 40_000 == pytest.approx(odds / odds.sum(), abs=0.01)


def test_whole_values_are_drawn_by_flattened_count(plan):
    (nce,), random = plan.objectives(frozenset(["items"])), np.random.default_rng(0)
    assert np.mean(nce.samplers["a"].draw(40_000, random) == 16) == pytest.approx(1 / 9, abs=0.01)
    odds = np.array([5, 4, 4, 4]) ** 0.75
    assert np.bincount(nce.samplers["b"].draw(40_000, random) % 4) / 40_000 == pytest.approx(
        odds / odds.sum(), abs=0.01
    )


def test_the_loss_is_the_papers(plan):
    (nce,), tower = plan.objectives(frozenset(["items"])), plan.network.towers["items"]
    tower.intercept.data += 0.3
    vectors = tower.fields(plan.data["items"].bags)

    def is_real(record, field, donor):
        own = [vectors[name][donor if name == field else record] for name in FIELDS]
        score = sum(one @ other for one, other in combinations(own, 2)) + 0.3
        values = [str(r[field]) for r in RECORDS if r[field]]
        chance = values.count(str(RECORDS[donor][field])) ** 0.75
        chance /= sum(values.count(value) ** 0.75 for value in set(values))
        return score.exp() / (score.exp() + 3 * chance)

    cases = [(0, "a", [16, 1, 2]), (5, "b", [0, 3, 3]), (16, "c", [1, 2, 16])]
    direct = -sum(
        is_real(record, field, record).log()
        + sum((1 - is_real(record, field, d)).log() for d in donors)
        for record, field, donors in cases
    )
    loss = nce.loss_given(np.array([0, 5, 16]), np.arange(3), np.array([case[2] for case in cases]))
    torch.testing.assert_close(loss, direct)


def test_it_learns_the_catalogue():
    assert (
        purity(feat2vec.train(data.catalogue(data.items(), objective="nce")), keys=["brand"]) > 0.9
    )
