import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from feat2vec.model.inference import storage
from tests import data


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "saved")
    loaded = feat2vec.load(tmp_path / "saved")
    assert np.array_equal(loaded.embed(pd.DataFrame(data.items(9))), model.embed(data.items(9)))
    assert loaded.similar(id="i3", filter={"in_stock": True}) == model.similar(
        id="i3", filter={"in_stock": True}
    )
    with pytest.raises(BadInput, match="never overwritten"):
        model.save(tmp_path / "saved")


def test_a_model_saved_without_records_only_embeds(model, tmp_path):
    model.save(tmp_path / "saved", records=False)
    with pytest.raises(BadInput, match="without its records"):
        feat2vec.load(tmp_path / "saved").similar(id="i3")


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "tables.json", "schema.json", "manifest.json"]
)
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_folder_names_the_file(model, tmp_path, name, damage):
    model.save(tmp_path / "saved", records=False)
    file = tmp_path / "saved" / name
    content = file.read_bytes()
    file.write_bytes(content[:-9] if damage == "cut" else content[:-1] + bytes([content[-1] ^ 1]))
    if damage == "remove":
        file.unlink()
    with pytest.raises(BadInput, match=name):
        feat2vec.load(tmp_path / "saved")


def test_non_finite_weights_are_never_stored(model, tmp_path):
    model.save(tmp_path / "good")
    broken = storage.load(tmp_path / "good")
    broken.tables["items"].embeddings = broken.tables["items"].embeddings * np.nan
    with pytest.raises(BadInput, match="non-finite"):
        storage.save(broken, tmp_path / "bad")
    assert [path.name for path in tmp_path.iterdir()] == ["good"]


def test_training_in_python_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "feat2vec.toml").write_text(data.CONFIG.format(model="epochs = 1"))
    trained = feat2vec.train("feat2vec.toml", tables={"items": pd.DataFrame(data.items(30))})
    assert trained.embed([{"brand": "brand0x1"}, {}]).any(axis=1).tolist() == [True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["feat2vec.toml"]


def test_serving_weighted_sums_needs_no_torch(model, tmp_path):
    model.save(tmp_path / "saved")
    program = (
        "import sys, feat2vec, feat2vec.service.http.app;"
        "feat2vec.load('saved').similar(record={'title': 'thing'}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"False\n"
