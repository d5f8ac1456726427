"""Search by a plain reading of its rules, and filters to try it on."""

import operator
from collections import Counter

import numpy as np
from hypothesis import strategies as st

from tests import data

RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class Reference:
    """The records of `items`, ranked by brute force with the vectors of `model`."""

    def __init__(self, model, records):
        self._model, self.records, self._vectors, self.erased = model, {}, {}, set()
        self._indexed_prices = np.sort([r["price"] for r in records if "price" in r])
        self.write(records)

    def write(self, records=(), deleted=()):
        self.records |= {record["id"]: record for record in records}
        self.erased.update(deleted)
        # What the model learned about an id does not come back after its deletion.
        embedded = [r | {"id": None} if r["id"] in self.erased else r for r in records]
        self._vectors |= zip((r["id"] for r in records), self._model.embed(embedded, "items"))
        for key in deleted:
            del self.records[key], self._vectors[key]
        self.ids, self._columns = sorted(self.records), {}
        self.rows = {key: row for row, key in enumerate(self.ids)}
        self.vectors = np.array([self._vectors[key] for key in self.ids])

    def scores(self, query):
        """Of each record, in the order of `ids`. Minus infinity if it may not be returned."""
        positive = query.get("positive") or [query.get("id") or query.get("record")]
        negative = query.get("negative", [])
        if "vector" in query:
            vector = np.array(query["vector"])
        else:
            vector = sum(map(self._vector, positive)) - sum(map(self._vector, negative))
        scores = self.vectors @ (vector / np.linalg.norm(vector))
        for boost in query.get("boost", ()):
            part = self.matches(boost["filter"]) if "filter" in boost else self._price_ranks()
            scores = scores + boost["add"] * part
        allowed = self.matches(query.get("filter", {})) & self.vectors.any(axis=1)
        for example in [*positive, *negative, *query.get("exclude", ())]:
            key = example.get("id") if isinstance(example, dict) else example
            if key in self.rows:
                allowed[self.rows[key]] = False
        return np.where(allowed & (scores >= query.get("min_score", -np.inf)), scores, -np.inf)

    def best(self, query, scores):
        """The rows of the query's results."""
        start, field = query.get("offset", 0), query.get("group_by")
        end, chosen, sizes = start + query.get("k", 10), [], Counter()
        for row in np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]:
            groups = values_of(self.records[self.ids[row]], field)
            if all(sizes[group] < query.get("group_size", 1) for group in groups):
                sizes.update(groups)
                chosen.append(row)
                if len(chosen) == end:
                    break
        return chosen[start:]

    def matches(self, expression):
        found = np.ones(len(self.ids), bool)
        for key, value in expression.items():
            if key == "$not":
                found &= ~self.matches(value)
            elif key in ("$and", "$or"):
                found &= (np.all if key == "$and" else np.any)(list(map(self.matches, value)), 0)
            else:
                distinct, inverse = self._column(key)
                for sign, operand in (value if isinstance(value, dict) else {"$eq": value}).items():
                    found &= np.array([meets(own, sign, operand) for own in distinct])[inverse]
        return found

    def _vector(self, example):
        is_record = isinstance(example, dict)
        return self._model.embed([example], "items")[0] if is_record else self._vectors[example]

    def _column(self, field):
        """The field's distinct values, and each record's position among them."""
        if field not in self._columns:
            distinct, owns = {}, (values_of(self.records[key], field) for key in self.ids)
            inverse = np.array([distinct.setdefault(own, len(distinct)) for own in owns])
            self._columns[field] = list(distinct), inverse
        return self._columns[field]

    def _price_ranks(self):
        (distinct, inverse), prices = self._column("price"), self._indexed_prices
        places = [(np.sum(prices < o) + np.sum(prices <= o) - 1) / 2 if o else 0 for o in distinct]
        return np.clip(np.array(places) / (len(prices) - 1), 0, 1)[inverse]


def values_of(record, field):
    value = record.get(field, [])
    return tuple(value) if isinstance(value, list) else (value,)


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
