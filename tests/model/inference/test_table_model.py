import numpy as np
import pytest

from feat2vec.model.errors import BadInput
from tests import data
from tests.model.helpers import plan_of


@pytest.mark.parametrize("slack", [0.0, 3.0])
def test_a_vector_with_shares_is_bit_identical_to_embed(slack):
    plan = plan_of(data.catalogue(data.items()))
    plan.network.towers["items"].slack = dict.fromkeys(data.FIELDS, slack)
    table = plan.network.export().tables["items"]
    records = [*plan.data["items"].rows.records(), {}]
    for record, expected in zip(records, table.embed(records)):
        vector, shares = table.embed_with_shares(record)
        assert np.array_equal(vector, expected)
        np.testing.assert_allclose(shares.sum(0), vector, atol=1e-6)


def test_factors_reweigh_fields():
    table = plan_of(data.catalogue(data.items())).network.export().tables["items"]
    vector, _ = table.embed_with_shares({"brand": "brand1x0", "price": 50}, {"price": 0})
    assert np.array_equal(vector, table.embed([{"brand": "brand1x0"}])[0])
    with pytest.raises(BadInput, match="'colour' is not embedded"):
        table.embed_with_shares({"price": 50}, {"colour": 1})
