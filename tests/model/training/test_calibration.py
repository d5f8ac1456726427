"""Probabilities on small, noisy data, where the true ones are known."""

import numpy as np
import pytest
from scipy.special import expit, logit

import feat2vec
from feat2vec.model.evaluation.calibration import blend_weights
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.inference.head import softmax
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from tests import data

FIELDS = {"text": "text", "author": "category"}
CHANCES = np.array([[0.7, 0.15, 0.15], [0.15, 0.7, 0.15], [0.15, 0.15, 0.7]])
"""Of each class, by a record's one telling word."""


def records(count, seed):
    """Twenty other words and the author mean nothing, but are enough to memorise a record by."""
    random = np.random.default_rng(seed)
    for number in range(count):
        noise = " ".join(f"w{word}" for word in random.integers(2000, size=20))
        record = {"text": f"cue{number % 3} {noise}", "author": f"a{random.integers(300)}"}
        yield record, random.choice(3, p=CHANCES[number % 3])


def config(task, count, **model):
    label = {"binary": lambda k: bool(k == 0), "multiclass": str, "multilabel": lambda k: [str(k)]}
    rows = [r | {"id": n, "y": label[task](k)} for n, (r, k) in enumerate(records(count, 0))]
    made = data.catalogue(rows, FIELDS, **model)
    made["tables"]["items"]["label"] = {"field": "y", "task": task}
    return made


@pytest.mark.parametrize(
    ("task", "epochs"),
    [("binary", None), ("multiclass", None), ("multilabel", None), ("multiclass", 12)],
)
def test_probabilities_are_neither_too_bold_nor_too_timid(task, epochs):
    model = feat2vec.train(config(task, 1000, epochs=epochs))
    found = model.predict([record for record, _ in records(300, 1)])
    if task != "binary":
        found = [next(one["probability"] for one in top if one["class"] == "0") for top in found]
    true, moves = np.tile(CHANCES[:, 0], 100), logit(found) - logit(1 / 3)

    def expected_loss(boldness):
        chances = expit(logit(1 / 3) + boldness * moves)
        return -np.mean(true * np.log(chances) + (1 - true) * np.log(1 - chances))

    assert expected_loss(1) < min(expected_loss(0.6), expected_loss(1.8))
    methods = model.report["tasks"][0]["methods"]
    assert list(methods) == ["feat2vec", "popularity", "linear model"]
    ours, frequencies, linear = (figures["log_loss"] for figures in methods.values())
    guessed = {"binary": 0.6365, "multiclass": np.log(3), "multilabel": 3 * 0.6365}[task]
    assert frequencies == pytest.approx(guessed, rel=0.06)
    assert max(ours, linear) < 0.92 * frequencies and ours < 1.03 * linear


def test_calibration_finds_the_temperature_and_ignores_noise():
    random = np.random.default_rng(0)
    logits, noise = random.standard_normal((2, 20_000, 4))
    targets = random.multinomial(1, softmax(logits))
    weights = blend_weights("multiclass", [3 * logits, noise], np.zeros((1, 4)), targets)
    assert weights == pytest.approx([1 / 3, 0], abs=0.03)


def test_only_rows_with_a_label_are_held_out():
    made = config("multiclass", 1000)
    for row in made["tables"]["items"]["source"][100:]:
        row["y"] = None
    sources = read_sources(*read_config(made))
    dataset = sources.dataset()
    held = hold_out(sources.schema, dataset)[1]["items"]
    assert held.sum() == dataset["items"].columns["y"].present[held].sum() == 20


def test_a_class_that_the_trial_lacks_does_not_change_the_blend():
    """Three classes leave room for the linear model in twelve numbers, and four do not."""
    made = config("multiclass", 200, dim=12)
    sources = read_sources(*read_config(made))
    held = hold_out(sources.schema, sources.dataset())[1]["items"]
    key = sources.dataset()["items"].keys.take(np.flatnonzero(held))[0]
    made["tables"]["items"]["source"][int(key)]["y"] = "rare"
    model = feat2vec.train(made)
    (weight,) = model.report["curves"][0]["labels"]["items"]["weights"]
    assert model._trained.heads["items"].parameters["scales"] == pytest.approx([weight, 0])
