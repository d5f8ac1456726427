"""The transformer. `test_docs.py` runs it under `cross_val_score` in two processes."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from feat2vec.model.errors import BadInput
from feat2vec.sklearn import Embedder
from tests import data

FIELDS = {"title": "text", "brand": "category", "price": "number"}
SEEN = pd.DataFrame(data.items(120))
NEW = pd.DataFrame(map(data.item, range(1000, 1030)), index=range(500, 530))


@pytest.fixture(scope="module")
def fitted():
    return Embedder(FIELDS, dim=8, epochs=2).fit(SEEN)


def test_a_clone_has_the_parameters_and_fits_the_same(fitted):
    other = clone(fitted)
    assert other.get_params() == fitted.get_params() and other.get_params()["fields"] == FIELDS
    with pytest.raises(NotFittedError):
        other.transform(NEW)
    assert np.array_equal(other.fit_transform(SEEN), fitted.transform(SEEN))
    assert not np.allclose(other.set_params(seed=1).fit_transform(SEEN), fitted.transform(SEEN))
    assert other.set_params(dim=4).fit_transform(SEEN).shape == (120, 4)


def test_output_frames_have_names_and_the_inputs_index(fitted):
    names, matrix = [f"embedder{n}" for n in range(8)], fitted.transform(NEW)
    other = pickle.loads(pickle.dumps(fitted))
    assert list(other.get_feature_names_out()) == names
    frame = other.set_output(transform="pandas").transform(NEW)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(matrix, NEW.index, names))
    frame = other.set_output(transform="polars").transform(pl.DataFrame(NEW.to_dict("list")))
    assert frame.columns == names and np.array_equal(frame.to_numpy(), matrix)


def test_it_needs_its_columns_and_no_others(fitted):
    assert np.array_equal(fitted.transform(NEW[["price", "brand", "title"]]), fitted.transform(NEW))
    with pytest.raises(BadInput, match="no column 'brand'"):
        fitted.transform(NEW.drop(columns="brand"))
    with pytest.raises(BadInput, match="not ndarray"):
        fitted.transform(NEW.to_numpy())


def test_its_pickle_holds_no_rows(fitted):
    pickled = pickle.dumps(fitted)
    assert not [title for title in SEEN["title"] if title.encode() in pickled]


def test_a_pipeline_classifies_new_rows():
    parts = [("f2v", Embedder(FIELDS, dim=16), list(FIELDS)), ("raw", "passthrough", ["in_stock"])]
    pipeline = make_pipeline(ColumnTransformer(parts), LogisticRegression())
    pipeline.fit(SEEN, SEEN["id"].map(data.aisle))
    assert pipeline.score(NEW, NEW["id"].map(data.aisle)) > 0.9
    assert list(pipeline[0].get_feature_names_out()[-2:]) == ["f2v__embedder15", "raw__in_stock"]


def test_nothing_else_imports_scikit_learn_or_a_library_of_frames():
    program = (
        "import sys, feat2vec.api, feat2vec.cli, feat2vec.exporting, feat2vec.service.http.app;"
        "print({'sklearn', 'pandas', 'polars', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"
