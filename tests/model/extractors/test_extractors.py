import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import feat2vec
from feat2vec.model import extractors
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.errors import BadInput
from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.inference.batching import Batcher
from tests import data
from tests.model.helpers import NEW, purity
from tests.programs import eventually


def test_cnn_and_mlp_learn_and_survive_saving(tmp_path):
    def placed(item):
        return item | {"lat": 50 + data.aisle(item["id"]) % 3, "lon": data.aisle(item["id"]) // 3}

    fields = {
        "brand": "category",
        "title": {"type": "text", "extractor": "cnn"},
        "price": {"type": "number", "extractor": "mlp"},
        "place": {"type": "number", "extractor": "mlp", "columns": ["lat", "lon"]},
    }
    trained = feat2vec.train(data.catalogue(list(map(placed, data.items())), fields))
    trained.save(tmp_path / "saved")
    model = feat2vec.load(tmp_path / "saved")
    new = [item | {"place": [placed(item)["lat"], placed(item)["lon"]]} for item in NEW]
    assert min(purity(model, new, [field]) for field in ("title", "price", "place")) > 0.85
    (price,) = model.similar(record={"brand": "brand4x0"}, target="items.price", k=1)
    assert 78 <= float(price["id"]) <= 101

    records = [{"title": "thing"}, {"price": 3}, {}, {"title": NEW[0]["title"]}]
    one_by_one = np.concatenate([trained.embed([record]) for record in records])
    np.testing.assert_allclose(model.embed(records), one_by_one, atol=1e-6)


class MeanOfWords(feat2vec.Extractor):
    def __init__(self, size, dim):
        super().__init__(size, dim)
        self.words = torch.nn.Embedding(size, dim, sparse=True)

    def forward(self, bags):
        rows, is_real = self.sequences(bags)
        return (self.words(rows) * is_real[..., None]).sum(1) / is_real.sum(1, keepdim=True)


def test_a_users_own_module_is_found_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(extractors, "_registered", {})
    feat2vec.register_extractor("mean", MeanOfWords)
    fields = {"brand": "category", "title": {"type": "text", "extractor": "mean"}}
    feat2vec.train(data.catalogue(data.items(), fields)).save(tmp_path / "saved")
    assert purity(feat2vec.load(tmp_path / "saved"), keys=["title"]) > 0.85
    extractors._registered.clear()
    with pytest.raises(BadInput, match="no extractor 'mean' is registered"):
        feat2vec.load(tmp_path / "saved").embed([{"title": "thing"}])


def test_calls_that_wait_together_run_together():
    batches, release = [], threading.Event()

    def double(items):
        batches.append(len(items))
        release.wait(30)
        return np.array(items) * 2

    batcher = Batcher(double, max_batch=100)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(batcher, [0])]
        eventually(lambda: batches)
        calls += [pool.submit(batcher, [n, n]) for n in range(1, 5)]
        eventually(lambda: len(batcher._waiting) == 4)
        release.set()
    assert [call.result().tolist() for call in calls] == [[0], [2, 2], [4, 4], [6, 6], [8, 8]]
    assert batches == [1, 8]


def test_the_cnn_equals_a_plain_convolution():
    torch.manual_seed(0)
    cnn, draw = Cnn(30, 4).eval(), np.random.default_rng(0)
    texts = [draw.choice(30, length, replace=False) for length in draw.integers(1, 9, 40)]
    found = cnn(Bags.of((text.tolist(), [1.0] * len(text)) for text in texts))
    kernel = cnn.filters.weight.view(len(cnn.filters.weight), 3, -1).transpose(1, 2)
    responses = (
        torch.conv1d(cnn.rows[text].T, kernel, cnn.filters.bias, padding=1) for text in texts
    )
    direct = cnn.output(torch.stack([each.amax(1) for each in responses]))
    torch.testing.assert_close(found, direct)
    ours, theirs = (
        torch.autograd.grad(v.square().sum(), [*cnn.parameters()]) for v in (found, direct)
    )
    torch.testing.assert_close([gradient.to_dense() for gradient in ours], list(theirs))
