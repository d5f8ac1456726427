import random

import numpy as np
import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from feat2vec.model.training.objectives import supervised
from tests import data

NEW = [data.item(number) for number in range(2000, 2060)]
AISLES = np.array([data.aisle(item["id"]) for item in NEW])


def train(task, label, records=None, fields=data.FIELDS, **keys):
    records = [record | {"y": label(record)} for record in records or data.items(600)]
    config = data.catalogue(records, fields)
    config["tables"]["items"] |= {"label": {"field": "y", "task": task}, **keys}
    return feat2vec.train(config)


def figures(model):
    return model.report["tasks"][0]["methods"]


def test_regression_in_the_labels_own_units():
    model = train("regression", lambda r: 5e6 + 1e5 * data.aisle(r["id"]))
    assert np.abs(model.predict(NEW) - (5e6 + 1e5 * AISLES)).mean() < 2e4
    assert figures(model)["feat2vec"]["mse"] < 0.05 * figures(model)["popularity"]["mse"]
    assert np.array_equal(model.embed(NEW), model.embed([record | {"y": 1} for record in NEW]))


def test_a_regression_stays_within_its_labels_range():
    model = train("regression", lambda r: 1 + 4 * (data.aisle(r["id"]) > 2))
    words = [" ".join(f"word{n}x{k}" for n in own for k in range(12)) for own in ((0, 1), (4, 5))]
    found = model.predict([*NEW, NEW[4] | {"title": words[0]}, NEW[3] | {"title": words[1]}])
    assert 1 <= min(found) < 1.1 and 4.9 < max(found) <= 5


def test_binary():
    model = train("binary", lambda r: "yes" if data.aisle(r["id"]) < 2 else "no")
    assert np.abs(model.predict(NEW) - (AISLES < 2).astype(float)).max() < 0.2
    assert figures(model)["feat2vec"]["accuracy"] == 1


@pytest.mark.parametrize("full_up_to", [1000, 2], ids=["all classes", "sampled classes"])
def test_multiclass_and_multilabel(monkeypatch, full_up_to):
    monkeypatch.setattr(supervised, "FULL_CLASSES_UP_TO", full_up_to)
    model = train("multiclass", lambda r: f"c{data.aisle(r['id'])}")
    for top, aisle in zip(model.predict(NEW), AISLES):
        assert top[0]["class"] == f"c{aisle}"
        assert sum(one["probability"] for one in top) == pytest.approx(1)
    model = train(
        "multilabel", lambda r: [f"c{data.aisle(r['id'])}", f"odd{data.aisle(r['id']) % 2}"]
    )
    for top, aisle in zip(model.predict(NEW), AISLES):
        assert {one["class"] for one in top if one["probability"] > 0.5} == {
            f"c{aisle}",
            f"odd{aisle % 2}",
        }


def test_only_the_listed_pairs_interact():
    draw, fields = random.Random(0), dict.fromkeys("abc", "category")
    records = [{"id": n} | {key: draw.randrange(4) for key in fields} for n in range(1000)]

    def accuracy(**keys):
        model = train("binary", lambda r: (r["a"] + r["b"]) % 2, records, fields, **keys)
        return figures(model)["feat2vec"]["accuracy"]

    assert accuracy() == accuracy(pairs=[["a", "b"]]) == 1
    assert accuracy(pairs=[["a", "c"]]) < 0.7


@pytest.mark.parametrize("extractor", ["bag", "cnn"])
def test_word_order_can_decide_a_label(extractor):
    def review(number):
        draw = random.Random(number)
        words = ["not good but bad", "not bad but good"][number % 2]
        return {"id": number, "text": f"w{draw.randrange(30)} {words} w{draw.randrange(30)}"}

    fields = {"text": {"type": "text", "extractor": extractor}}
    model = train("binary", lambda r: r["id"] % 2, list(map(review, range(400))), fields)
    assert np.round(model.predict([review(1000), review(1001)])).tolist() == [0, 1]


def test_ratings_are_predicted_through_refs():
    draw = random.Random(0)
    pairs = {(f"u{draw.randrange(30)}", f"i{draw.randrange(300)}") for _ in range(3000)}
    ratings = [
        {"user": u, "item": i, "stars": 5 if data.aisle(i) in data.taste(u) else 1}
        for u, i in sorted(pairs)
    ]
    config = data.catalogue(data.items())
    label = {"field": "stars", "task": "regression"}
    config["tables"] |= {
        "users": {},
        "ratings": {"source": ratings, "fields": data.REFS, "label": label},
    }
    liked, disliked = feat2vec.train(config).predict(
        [{"user": "u1", "item": "i4"}, {"user": "u1", "item": "i5"}]
    )
    assert liked > 4.3 > 1.7 > disliked


def test_the_fields_tell_which_table_is_meant():
    config = data.catalogue(data.items(30))
    rows = [{"size": n, "big": n > 20} for n in range(40)]
    label = {"field": "big", "task": "binary"}
    config["tables"]["boxes"] = {"source": rows, "fields": {"size": "number"}, "label": label}
    small, big = feat2vec.train(config).predict([{"size": 2}, {"size": 38}])
    assert small < 0.5 < big


def test_a_label_that_is_always_missing_is_refused():
    with pytest.raises(BadInput, match="no record of items has the label 'y'"):
        train("regression", lambda record: None)


def test_a_label_with_nothing_to_predict_it_from_is_refused():
    config = data.catalogue([{"id": "a", "y": 1}], {"y": {"type": "number", "embed": False}})
    config["tables"]["items"]["label"] = {"field": "y", "task": "regression"}
    with pytest.raises(BadInput, match="needs an embedded field"):
        feat2vec.train(config)


def test_the_report_scores_the_chosen_epoch():
    """Labels are mostly noise, which later epochs memorise by each record's own word."""
    records = [item | {"title": f"{item['title']} x{item['id']}"} for item in data.items(600)]
    model = train(
        "regression", lambda r: data.aisle(r["id"]) + random.Random(r["id"]).gauss(0, 3), records
    )
    (curve,), (task,) = model.report["curves"], model.report["tasks"]
    trial = curve["labels"]["items"]
    chosen, last = curve["score"][curve["chosen"] - 1], curve["score"][-1]
    assert trial["network_skill"] == pytest.approx(chosen, abs=1e-6) != last
    assert task["score"]["value"] == pytest.approx(trial["skill"], abs=1e-3)
