import random
from pathlib import Path

import numpy as np
import pytest
import torch

import feat2vec
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.evaluation.metrics import ranks, top_figures
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.inference.backbones import FeatureCache
from feat2vec.model.network.normalise import normalise
from feat2vec.model.network.towers import Network
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.model.training.objectives.softmax import softmax_loss
from feat2vec.model.training.plan import Plan
from feat2vec.model.training.tokenised import TokenisedData
from tests import data

NEW = [data.item(number) for number in range(1000, 1060)]


def purity(model, records=NEW, keys=data.FIELDS, k=5):
    """The share of new records' neighbours that come from their own aisle."""
    return np.mean(
        [
            data.aisle(result["id"]) == data.aisle(record["id"])
            for record in records
            for result in model.similar(record={key: record[key] for key in keys}, k=k)
        ]
    )


def material_of(config):
    sources = read_sources(*read_config(config))
    return TokenisedData(sources.schema, sources.dataset(), Path(), FeatureCache())


def plan_of(config):
    material = material_of(config)
    return Plan.of(material, material.everything, material.states(material.everything))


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


def test_held_out_records_teach_the_final_model_but_not_the_trial():
    records = [record | {"brand": f"only-{record['id']}"} for record in data.items()]
    material = material_of(data.catalogue(records))
    seen, held = hold_out(material.schema, material.dataset)
    unseen = material.dataset["items"].where(held["items"]).columns["brand"]
    assert len(unseen) == 30
    assert not set(unseen) & set(material.states(seen)["items"]["brand"]["tokens"])
    brands = [{"brand": brand} for brand in unseen]
    assert feat2vec.train(data.catalogue(records)).embed(brands).any(axis=1).all()


def test_the_report_scores_each_field_beside_baselines(model):
    tasks = {task["name"]: task["methods"] for task in model.report["tasks"]}
    assert list(tasks) == [f"items.{name}" for name in ("title", "brand", "tags", "price", "added")]
    brand = tasks["items.brand"]
    assert (
        max(brand["feat2vec"]["mpr"], brand["tf-idf"]["mpr"])
        < 0.1
        < 0.3
        < brand["popularity"]["mpr"]
    )
    assert sum(model.report["contributions"]["items"].values()) == pytest.approx(1, abs=0.01)


def test_numpy_and_torch_give_the_same_vectors():
    plan = plan_of(data.catalogue(data.items()))
    served = plan.network.export()
    vectors = served.tables["items"].embed(list(plan.data["items"].rows.records()))
    for network in (plan.network, Network.of(served)):
        trained = network.towers["items"].all_records(plan.data["items"].bags, np.arange(300))
        np.testing.assert_allclose(vectors, trained.numpy(), atol=1e-6)


def test_a_vector_does_not_depend_on_its_batch(model):
    assert np.array_equal(model.embed(NEW), np.concatenate([model.embed([r]) for r in NEW]))


def test_hand_written_gradients_match_autograd():
    torch.manual_seed(0)
    extractor, keys = RowSum(6, 4), torch.randn(5, 4, requires_grad=True)
    bags = Bags.of([([0, 3], [1, 0.5]), ([], []), ([3, 5, 3], [2, 1, 1])])
    wanted, bias = Bags.of([([1], [1]), ([0, 4], [0.5, 2]), ([2], [3])]), np.arange(5) / 4
    loss = softmax_loss(extractor(bags), keys, wanted, bias, margin=0.3)

    inputs, targets = torch.zeros(3, 6), torch.zeros(3, 5)
    for dense, each in ((inputs, bags), (targets, wanted)):
        at = torch.tensor(each.owners), torch.tensor(each.rows).long()
        dense.index_put_(at, torch.tensor(each.weights), accumulate=True)
    logits = inputs @ extractor.rows @ keys.T + torch.tensor(bias).float() - 0.3 * (targets > 0)
    direct = -(targets * logits.log_softmax(1)).sum()

    torch.testing.assert_close(loss, direct)
    ours, theirs = (torch.autograd.grad(each, [extractor.rows, keys]) for each in (loss, direct))
    torch.testing.assert_close([ours[0].to_dense(), ours[1]], list(theirs))


def test_the_gradient_of_pooling_matches_autograd():
    vectors, factors = torch.randn(4, 3, requires_grad=True), torch.rand(4, 1)
    direct = factors * vectors / (vectors.square().sum(1, keepdim=True) + 2).sqrt()
    ours, theirs = (
        torch.autograd.grad(each.exp().sum(), vectors)
        for each in (normalise(vectors, 2, factors), direct)
    )
    torch.testing.assert_close(ours, theirs)


def test_metrics_on_known_answers():
    scores = torch.tensor([[0.9, 0.5, 0.7, 0.1], [0.3, 0.3, 0.3, 0.3], [0.9, 0.5, 0.7, 0.1]])
    truth = Bags.of([([1], [1]), ([0], [1]), ([1, 0], [1, 1])])
    assert ranks(scores, truth).tolist() == [3, 2.5, 2]
    figures = top_figures(np.array([[2, 0]]), Bags.of([([0, 3, 1], [1, 1, 1])]), 4)
    assert figures["ndcg10"] == pytest.approx([0.6309 / 1.6309], abs=1e-4)
    assert (figures["recall10"], figures["coverage"]) == ([1 / 3], [0.5])
