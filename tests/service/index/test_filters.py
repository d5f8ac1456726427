"""The filter language against a plain reading of its rules."""

import operator
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feat2vec
from feat2vec.model.errors import TooLarge
from tests import data

RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
ITEMS = [
    {
        k: v
        for k, v in item.items()
        if k in ("id", "title") or random.Random(item["id"] + k).random() < 0.8
    }
    for item in data.items(90)
]


def holds(record, expression):
    def entry(key, value):
        if key == "$not":
            return not holds(record, value)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(holds(record, part) for part in value)
        own = record.get(key, [])
        own = own if isinstance(own, list) else [own]
        conditions = value if isinstance(value, dict) else {"$eq": value}
        return all(meets(own, sign, operand) for sign, operand in conditions.items())

    return all(entry(key, value) for key, value in expression.items())


def meets(own, sign, operand):
    if sign in RANGES:
        return any(RANGES[sign](value, operand) for value in own)
    if sign == "$exists":
        return bool(own) == operand
    if sign == "$all":
        return bool(own) and all(value in own for value in operand)
    found = any(value in own for value in (operand if isinstance(operand, list) else [operand]))
    return found == (sign in ("$eq", "$in"))


def conditions(field):
    known = [data.item(number)[field] for number in range(8)]
    values = st.sampled_from([one[0] if isinstance(one, list) else one for one in known])
    signs = {"$eq": values, "$ne": values, "$exists": st.booleans()}
    signs |= dict.fromkeys(
        ["$in", "$nin"] + ["$all"] * (field != "id"), st.lists(values, max_size=3)
    )
    signs |= dict.fromkeys(RANGES if field in ("price", "added") else (), values)
    one = st.one_of(st.tuples(st.just(sign), operands) for sign, operands in signs.items())
    return st.fixed_dictionaries({field: values | st.lists(one, min_size=1, max_size=2).map(dict)})


FILTERS = st.recursive(
    st.one_of(map(conditions, ["id", *data.FIELDS])),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def model():
    return feat2vec.train(data.catalogue(ITEMS, epochs=1))


@settings(max_examples=400)
@given(FILTERS)
def test_a_filter_returns_exactly_the_records_that_match(model, expression):
    query = {"record": {"title": "thing"}}
    matching = {item["id"] for item in ITEMS if holds(item, expression)}
    ranked = [r["id"] for r in model.similar(**query, k=1000) if r["id"] in matching]
    try:
        assert [r["id"] for r in model.similar(**query, k=1000, filter=expression)] == ranked
    except TooLarge:
        assert str(expression).count("$") >= 8
    else:
        assert [r["id"] for r in model.similar(**query, k=3, filter=expression)] == ranked[:3]


def test_filter_values_are_read_like_a_files(model):
    def ids(expression):
        return [r["id"] for r in model.similar(id="i0", k=100, filter=expression)]

    clean = {"price": {"$lt": 70.5}, "added": {"$gte": "2011-03-15"}, "in_stock": True}
    typed = {"price": {"$lt": "70,5"}, "added": {"$gte": "15 March 2011"}, "in_stock": "yes"}
    assert ids(typed) == ids(clean) != []
    assert ids({"price": {"$not": {"$lt": 70}}}) == ids({"$not": {"price": {"$lt": 70}}})
