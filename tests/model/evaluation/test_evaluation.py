import numpy as np
import pytest
import torch
from scipy import sparse

import feat2vec
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.evaluation import ranking
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.evaluation.metrics import ranks, top_figures
from tests import data
from tests.model.helpers import tokenised_of


def test_held_out_records_teach_the_final_model_but_not_the_trial():
    records = [record | {"brand": f"only-{record['id']}"} for record in data.items()]
    tokenised = tokenised_of(data.catalogue(records))
    seen, held = hold_out(tokenised.schema, tokenised.dataset)
    unseen = tokenised.dataset["items"].where(held["items"]).columns["brand"]
    assert len(unseen) == 30
    assert not set(unseen) & set(tokenised.states(seen)["items"]["brand"]["tokens"])
    final = feat2vec.train(data.catalogue(records))
    known = final.similar(id="i0", target="items.brand", k=1000)
    assert set(unseen) <= {result["id"] for result in known}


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


def test_metrics_on_known_answers():
    scores = torch.tensor([[0.9, 0.5, 0.7, 0.1], [0.3, 0.3, 0.3, 0.3], [0.9, 0.5, 0.7, 0.1]])
    truth = Bags.of([([1], [1]), ([0], [1]), ([1, 0], [1, 1])])
    assert ranks(scores, truth).tolist() == [3, 2.5, 2]
    figures = top_figures(np.array([[2, 0]]), Bags.of([([0, 3, 1], [1, 1, 1])]), 4)
    assert figures["ndcg10"] == pytest.approx([0.6309 / 1.6309], abs=1e-4)
    assert (figures["recall10"], figures["coverage"]) == ([1 / 3], [0.5])


def test_the_baselines_product_in_parts_equals_the_sparse_one(monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_PER_CHUNK", 60)
    histories, features = (
        sparse.random_array(shape, density=0.2, format="csr", dtype=kind, random_state=0)
        for shape, kind in (((9, 12), np.float32), ((12, 30), np.float64))
    )
    rows = np.arange(2, 9)
    found = ranking._by_features(histories, features)(rows)
    np.testing.assert_allclose(found, (histories[rows] @ features @ features.T).toarray(), 1e-5)
