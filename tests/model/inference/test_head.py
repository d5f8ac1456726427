from itertools import combinations

import numpy as np
import pytest

from feat2vec.model.inference.head import Head
from feat2vec.model.schema import Table


def table(task, **keys):
    return Table(label={"field": "y", "task": task}, fields=dict.fromkeys("abcd", "text"), **keys)


def parameters(gains, linear, bias=0):
    return {"gains": gains, "linear": linear, "bias": np.array([bias], np.float32)}


@pytest.mark.parametrize("pairs", [None, [], [("a", "c"), ("d", "b")]])
def test_the_score_is_the_sum_over_pairs_and_fields(pairs):
    random = np.random.default_rng(0)
    vectors = dict(zip("abcd", random.standard_normal((4, 7, 5), np.float32)))
    gains, linear = random.standard_normal(4, np.float32), random.random((4, 5), np.float32)
    scaled = {name: gain * vectors[name] for name, gain in zip("abcd", gains)}
    expected = 0.5 + sum(scaled[name] @ own for name, own in zip("abcd", linear))
    for one, other in combinations("abcd", 2) if pairs is None else pairs:
        expected += np.vecdot(scaled[one], scaled[other])
    head = Head(table("binary", pairs=pairs), {}, parameters(gains, linear, 0.5))
    assert head.predict(vectors) == pytest.approx(1 / (1 + np.exp(-expected)), abs=1e-5)


@pytest.mark.parametrize(("low", "high"), [(1, 5), (0, 0.3), (-7e9, 1e3)])
def test_a_regression_of_format_1_is_only_cut_to_its_labels_range(low, high):
    margin, logits = 0.02 * (high - low), np.array([[-30], [1], [30]], np.float32)
    state = {"low": low - margin, "high": high + margin}
    head = Head(table("regression", pairs=[]), state, parameters(np.ones(4), np.eye(4, 1)))
    middle = low - margin + 1.04 * (high - low) / (1 + np.exp(-1))
    assert head.predict(dict.fromkeys("abcd", logits)) == [low, pytest.approx(middle), high]
