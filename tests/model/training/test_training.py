import random
from itertools import compress

import numpy as np
import pytest
import torch

import feat2vec
from feat2vec.model import evaluation
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation import holdout
from feat2vec.model.training.objectives.hidden_field import HiddenField
from tests import data
from tests.model.helpers import NEW, purity, tokenised_of


@pytest.mark.parametrize("field", ["title", "brand", "tags", "price", "added"])
def test_any_one_field_finds_a_new_record_its_neighbours(model, field):
    assert purity(model, keys=[field]) > 0.9


def test_a_field_finds_another_fields_entities(model):
    brands = model.similar(record={"title": "word2x1 word2x5"}, target="items.brand", k=4)
    assert {result["id"] for result in brands} == {f"brand2x{n}" for n in range(4)}
    (price,) = model.similar(record={"brand": "brand4x0"}, target="items.price", k=1)
    assert 80 <= float(price["id"]) < 100
    (day,) = model.similar(record={"brand": "brand4x0"}, target="items.added", k=1)
    assert day["id"].startswith("2014")


def test_a_boolean_can_be_the_target():
    records = [item | {"in_stock": data.aisle(item["id"]) < 2} for item in data.items()]
    model = feat2vec.train(data.catalogue(records, data.FIELDS | {"in_stock": "boolean"}))
    for brand, order in (("brand1x0", ["true", "false"]), ("brand4x0", ["false", "true"])):
        assert [
            r["id"] for r in model.similar(record={"brand": brand}, target="items.in_stock")
        ] == order


def test_close_numbers_get_close_vectors(model):
    base, near, far = model.embed([{"price": 50}, {"price": 52}, {"price": 110}])
    assert base @ near > 0.8 > base @ far


def test_fifty_records_are_enough():
    assert purity(feat2vec.train(data.catalogue(data.items(50)))) > 0.95


def test_one_text_field_is_enough():
    assert (
        purity(feat2vec.train(data.catalogue(data.items(), {"title": "text"})), keys=["title"])
        > 0.95
    )


def test_one_record_trains():
    assert feat2vec.train(data.catalogue(data.items(1))).similar(id="i0") == []


def test_chinese_and_japanese_need_no_spaces():
    topics = ["绿茶茶叶茶壶乌龙", "足球篮球比赛球队", "ラーメンうどんそば"]
    draw = random.Random(0)
    records = [
        {
            "id": f"i{n}",
            "title": "".join(topics[n % 3][at : at + 3] for at in draw.sample(range(6), 2)),
        }
        for n in range(60)
    ]
    model = feat2vec.train(data.catalogue(records, {"title": "text"}))
    for topic, query in enumerate(["我想买乌龙茶叶", "今天的篮球比赛", "うどんが好き"]):
        assert {int(r["id"][1:]) % 3 for r in model.similar(record={"title": query})} == {topic}


def test_vectors_computed_elsewhere():
    def with_vector(record):
        noise = np.random.default_rng(int(record["id"][1:])).normal(0, 0.2, 8)
        return record | {"clip": (100 + np.eye(8)[data.aisle(record["id"])] + noise).tolist()}

    records = list(map(with_vector, data.items()))
    model = feat2vec.train(data.catalogue(records, {"brand": "category", "clip": "vector"}))
    assert purity(model, list(map(with_vector, NEW)), ["clip"]) > 0.9
    with pytest.raises(BadInput, match="'clip': expected 8 numbers, got 2"):
        model.embed([{"clip": [1, 2]}])


def test_the_same_seed_gives_the_same_model(model):
    again, other = (feat2vec.train(data.catalogue(data.items(), seed=seed)) for seed in (0, 1))
    assert np.array_equal(again.embed(NEW), model.embed(NEW))
    assert not np.allclose(other.embed(NEW), model.embed(NEW))


def test_the_callers_matmul_precision_is_accepted_and_kept():
    cpu, cuda = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul
    before, cuda.fp32_precision = (cpu.fp32_precision, cuda.fp32_precision), "tf32"
    try:
        assert feat2vec.train(data.catalogue(data.items(30), epochs=1)).embed(NEW).any()
        assert (cpu.fp32_precision, cuda.fp32_precision) == (before[0], "tf32")
    finally:
        cuda.fp32_precision = before[1]


def test_a_vector_does_not_depend_on_its_batch(model):
    assert np.array_equal(model.embed(NEW), np.concatenate([model.embed([r]) for r in NEW]))


def test_a_large_catalogue_goes_on_from_the_trial_and_learns_the_held_out_records(monkeypatch):
    monkeypatch.setattr(holdout, "MAX_RECORDS", 10)
    monkeypatch.setattr(HiddenField, "patience", 0)
    records = [item | {"brand": f"only-{item['id']}"} for item in data.items()]
    model = feat2vec.train(data.catalogue(records))
    assert model.report["epochs"] == 2 < model.report["curves"][0]["chosen"]
    assert purity(model, keys=["title"]) > 0.9
    tokenised = tokenised_of(data.catalogue(records))
    is_held = holdout.hold_out(tokenised.schema, tokenised.dataset)[1]["items"]
    assert purity(model, list(compress(records, is_held)), ["brand"]) > 0.9


def test_a_trial_that_overfits_is_followed_by_a_fresh_fit(monkeypatch):
    monkeypatch.setattr(holdout, "MAX_RECORDS", 10)
    monkeypatch.setattr(HiddenField, "min_steps", 1)
    monkeypatch.setattr(HiddenField, "min_trial_steps", 1)
    scores = iter([0.5, 0.4, 0.3])
    monkeypatch.setattr(evaluation, "overall_score", lambda _: next(scores))
    assert feat2vec.train(data.catalogue(data.items())).report["epochs"] == 1


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only MKL promises it")
def test_the_thread_count_does_not_change_the_model(monkeypatch):
    records = [item | {"brand": item["id"]} for item in data.items(4800)]
    before, tables = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
            torch.set_num_threads(threads)
            tables.append(feat2vec.train(data.catalogue(records, epochs=1)).embed(records[:50]))
    finally:
        torch.set_num_threads(before)
    assert np.array_equal(*tables)
