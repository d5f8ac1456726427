"""`Model` in a notebook: frames, vectors, predictions and copies."""

import copy
import gc
import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from tests import data
from tests.model.helpers import with_likes

ITEMS, LIKES = data.items(60), data.likes(20, 60, 6)


def with_extra_columns(kind, records):
    """Some of them have types that no field could read."""
    if kind == "polars":
        extra = pl.Series("notes", [object()] * len(records), pl.Object)
        return pl.DataFrame(records).with_columns(extra, user_count=1)
    if kind == "arrow":
        return pa.Table.from_pylist(records).append_column("notes", pa.nulls(len(records)))
    frame = pd.DataFrame(records, index=range(len(records), 0, -1))
    frame[0], frame["phase"] = object(), 1j
    frame["month"] = pd.period_range("2020-01", periods=len(records), freq="M")
    return frame


@pytest.fixture(scope="module")
def shop_model():
    config = with_likes(LIKES, ITEMS)
    config["model"]["epochs"] = 2
    return feat2vec.train(config)


@pytest.fixture(scope="module")
def predictor():
    rows = [item | {"stars": data.aisle(item["id"])} for item in ITEMS]
    fields = {"title": {"type": "text", "extractor": "cnn"}, "brand": "category"}
    table = {"source": rows, "fields": fields, "label": {"field": "stars", "task": "regression"}}
    return feat2vec.train({"model": {"dim": 8, "epochs": 2}, "tables": {"reviews": table}})


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_columns_that_the_config_does_not_name_are_ignored(kind, shop_model, predictor):
    frame = with_extra_columns(kind, ITEMS)
    assert np.array_equal(shop_model.embed(frame), shop_model.embed(ITEMS))
    reviews = [{"title": item["title"], "brand": item["brand"]} for item in ITEMS]
    assert predictor.predict(frame) == predictor.predict(reviews)
    trained = feat2vec.train(data.catalogue(frame, epochs=1))
    (found,) = trained.similar(id="i0", k=1, filter={"id": "i1"}, include=["record"])
    assert found["record"]["tags"] == ITEMS[1]["tags"]


def test_the_frame_of_training_gives_the_stored_vectors():
    """Training finds columns in any case, joins groups of them, and reads gaps and float ids."""
    frame = pd.DataFrame(ITEMS).rename(columns={"title": "Title"})
    frame = frame.assign(lat=frame["price"], lon=-frame["price"], id=np.arange(60.0).astype(str))
    frame["price"] = frame["price"].astype(str).where(frame.index % 7 > 0, "-")
    frame["brand"] = frame["brand"].where(frame.index % 5 > 0).astype("category")
    frame = frame.set_index("id")
    fields = data.FIELDS | {
        "place": {"type": "number", "columns": ["lat", "lon"], "extractor": "mlp"}
    }
    model = feat2vec.train(data.catalogue(frame, fields, epochs=1))
    ids, vectors = model.vectors()
    assert model.embed(frame)[list(map(int, ids))] == pytest.approx(vectors, abs=1e-6)
    places = [{"place": [3, -3]}]
    assert np.array_equal(model.embed(pd.DataFrame(places)), model.embed(places))


def test_pandas_own_types_are_read_for_what_they_hold():
    columns = {
        "id": ("id", pd.array([2**60 + 1, 2], "Int64"), [str(2**60 + 1), "2"]),
        "sets": ("categories", [{"b", "a"}, np.array(["c"])], [["a", "b"], ["c"]]),
        "mixed": ("number", pd.Series([2**60 + 1, 0.5], dtype=object), [2**60 + 1, 0.5]),
        "whole": ("number", pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
        "short": ("number", pd.array([19.99, None], "Float32"), [19.99, None]),
        "arrow": ("number", pd.array([19.99, None], "float32[pyarrow]"), [19.99, None]),
        "vector": ("vector", [np.float32([0.1, 2]), None], [[0.1, 2], None]),
        "binned": ("category", pd.cut([1, 7], [0, 5]), ["(0, 5]", None]),
        "codes": ("category", pd.Categorical([7, None]), ["7", None]),
        "flag": ("boolean", pd.array([True, None], "boolean"), [True, None]),
        "naive": ("date", pd.to_datetime(["1970-01-02", None]).as_unit("ns"), ["1970-01-02", None]),
        "day": (
            "date",
            pd.array([date(2024, 3, 31), None], "date32[pyarrow]"),
            ["2024-03-31", None],
        ),
        "zoned": (
            "date",
            pd.to_datetime(["2024-03-31 12:00:00.000000001+02:00", None]),
            ["2024-03-31T10:00:00Z", None],
        ),
    }
    frame = pd.DataFrame({name: values for name, (_, values, _) in columns.items()})
    fields = {name: kind for name, (kind, _, _) in columns.items() if name != "id"}
    rows = read_sources(*read_config(data.catalogue(frame, fields))).rows["items"]
    found = {name: list(column) for name, column in ({"id": rows.keys} | rows.columns).items()}
    assert found == {name: expected for name, (_, _, expected) in columns.items()}


def test_a_row_of_a_frame_is_a_record(shop_model):
    row = with_extra_columns("pandas", ITEMS).iloc[3]
    assert shop_model.similar(record=row) == shop_model.similar(record=ITEMS[3])


def test_a_frame_is_no_config():
    with pytest.raises(BadInput, match="the config is a path or a dict, not DataFrame"):
        feat2vec.train(pd.DataFrame(ITEMS))


def test_a_frames_columns_tell_its_table(shop_model):
    items, likes = pd.DataFrame(ITEMS), pd.DataFrame(LIKES)
    assert np.array_equal(shop_model.embed(likes), shop_model.embed(LIKES, table="likes"))
    assert np.array_equal(shop_model.embed(items.assign(user="u1")), shop_model.embed(ITEMS))
    users = shop_model.embed(pd.DataFrame({"id": ["u1"], "title": ["Dr"]}), table="users")
    assert users.any() and np.array_equal(users, shop_model.embed([{"id": "u1"}], table="users"))
    assert shop_model.embed(items[:0]).shape == (0, 32)
    with pytest.raises(BadInput, match="which `table` is meant: items, likes"):
        shop_model.embed(likes.merge(items, left_on="item", right_on="id"))


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (pd.DataFrame({"titel": ["a"]}), "no column that the model reads.*'title'"),
        (pd.DataFrame({"price": ["1", "dear"]}), "row 2, column 'price': expected a number"),
        ([{"titel": "a"}], "'titel': no such field"),
        (pd.Series(["a"]), "expected a list of dicts, or .* not Series"),
        ({"title": "a"}, "not dict"),
    ],
)
def test_records_that_cannot_be_read_are_named(model, records, cause):
    with pytest.raises(BadInput, match=cause):
        model.embed(records)


@pytest.mark.parametrize("gap", [float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_a_frames_missing_values_are_missing_in_dicts_too(model, gap):
    whole = {"title": "word1x1"}
    holed = whole | dict.fromkeys(["brand", "tags", "price", "added"], gap)
    assert np.array_equal(model.embed([holed]), model.embed([whole]))
    assert model.similar(record=holed) == model.similar(record=whole)
    assert model.recommend(history=[holed]) == model.recommend(history=[whole])


def test_vectors_of_tables_and_entities(shop_model, tmp_path):
    ids, vectors = shop_model.vectors("items")
    assert ids == sorted(item["id"] for item in ITEMS)
    assert np.array_equal(vectors, shop_model.embed([data.item(int(key[1:])) for key in ids]))
    ids, vectors = shop_model.vectors("users")
    assert vectors == pytest.approx(shop_model.embed([{"id": key} for key in ids], "users"))

    brands = shop_model.vectors("items.brand")
    assert brands.ids == sorted({item["brand"] for item in ITEMS})
    (best,) = shop_model.similar(table="items", id="i0", target="items.brand", k=1)
    score = brands.vectors[brands.ids.index(best["id"])] @ shop_model.embed(ITEMS[:1])[0]
    assert score == pytest.approx(best["score"], abs=1e-6)
    with pytest.raises(BadInput, match=r"has no vectors; these have: items, items\.title"):
        shop_model.vectors("items.colour")

    shop_model.save(tmp_path / "bare", records=False)
    bare = feat2vec.load(tmp_path / "bare")
    assert np.array_equal(bare.vectors("items.brand").vectors, brands.vectors)
    with pytest.raises(BadInput, match="without its records"):
        bare.vectors("items")


def test_predictions_say_what_was_unknown(predictor):
    records = [{"title": "word1x1 unheard", "brand": "new"}, {"brand": "brand0x1"}]
    first, second = predictor.predict(records)
    assert predictor.predict(records, unknown=True) == [
        {"index": 0, "prediction": first, "unknown": {"title": ["unheard"], "brand": ["new"]}},
        {"index": 1, "prediction": second, "unknown": {}},
    ]


def answers(model):
    return [
        model.version,
        model.similar(table="items", id="i3", filter={"in_stock": True}),
        model.recommend(user="u1", history=["i2"]),
        model.embed([{"id": "u1"}], table="users").tolist(),
    ]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_answer_the_same_and_outlive_their_original(shop_model, clone):
    expected = answers(shop_model)
    first = clone(shop_model)
    assert answers(first) == expected
    second = clone(first)
    del first
    gc.collect()
    assert answers(clone(second)) == expected


def test_a_pickle_opens_in_another_process_and_leaves_no_file(shop_model, tmp_path, monkeypatch):
    expected = shop_model.recommend(user="u1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).recommend(user='u1'))"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(shop_model)
    )
    assert printed.decode() == f"{expected}\n"
    assert not list(tmp_path.iterdir())


def test_a_model_whose_network_has_run_is_copied(predictor):
    records = [{"title": "word1x1 word1x2"}]
    expected = predictor.predict(records)
    assert copy.deepcopy(predictor).predict(records) == expected
