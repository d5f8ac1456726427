"""The filter language, compiled to tests on a segment's columns."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import orjson

from feat2vec.model.arrays.types import AnyArray, Mask
from feat2vec.model.errors import BadInput, Feat2VecError, TooLarge, listed, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.base import check_length
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.limits import LIMITS
from feat2vec.model.schema import Table
from feat2vec.service.index.segment import Segment, comparable, hashes

Test = Callable[[Segment], Mask]

_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", "$all", *_RANGES, "$exists", "$not")


class Filter(NamedTuple):
    name: bytes
    """The same for the same expression, so that its result can be remembered."""
    test: Test


class Filters:
    """A table's compiled filters. Most services send the same few all day."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._compiled: dict[bytes, Filter] = {}

    def compile(self, expression: dict[str, Any]) -> Filter:
        try:
            name = orjson.dumps(expression)
        except TypeError:  # too deep, or from Python and no JSON: compiling will say what is wrong
            test = self._test(expression)
            return Filter(repr(expression).encode(), test)
        if (found := self._compiled.get(name)) is None:
            found = Filter(name, self._test(expression))
            if len(name) < 1000:
                self._compiled = (self._compiled if len(self._compiled) < 256 else {}) | {
                    name: found
                }
        return found

    def _test(self, expression: dict[str, Any]) -> Test:
        try:
            return _Compiler(self._table).expression(expression, 1)
        except Feat2VecError as error:
            raise error.at("filter", error.field or "filter") from None


def check_comparable(table: Table, name: str) -> Field:
    if name not in table.stored:
        raise BadInput(f"no field {show(name)}; there are: {listed(table.stored)}", name)
    field = table.stored[name]
    if not field.is_comparable:
        raise BadInput(f"{show(name)} is a {field.shape}, which can only be asked $exists", name)
    return field


def holding(name: str, keys: AnyArray) -> Test:
    if len(keys) == 1:
        return _where(name, lambda values: values == keys[0])
    return _where(name, lambda values: np.isin(values, keys))


class _Compiler:
    def __init__(self, table: Table) -> None:
        self._table, self._clauses = table, 0

    def expression(self, node: Any, depth: int) -> Test:
        if not isinstance(node, dict):
            raise BadInput(f"expected an object, got {show(node)}")
        self._count(depth, 0 if node else 1)
        return _all([self._entry(key, value, depth) for key, value in node.items()])

    def _count(self, depth: int, clauses: int) -> None:
        self._clauses += clauses
        if depth > LIMITS.filter_depth:
            raise TooLarge(f"nested deeper than {LIMITS.filter_depth} levels")
        if self._clauses > LIMITS.filter_clauses:
            raise TooLarge(f"more than {LIMITS.filter_clauses} clauses")

    def _entry(self, key: str, value: Any, depth: int) -> Test:
        if key == "$not":
            return _not(self.expression(value, depth + 1))
        if key not in ("$and", "$or"):
            return self._conditions(key, value, depth)
        if not isinstance(value, list) or not value:
            raise BadInput(f"{key} takes a list of filters, got {show(value)}")
        tests = [self.expression(part, depth + 1) for part in value]
        return _all(tests) if key == "$and" else _not(_all(list(map(_not, tests))))

    def _conditions(self, name: str, value: Any, depth: int) -> Test:
        if name != self._table.id and name not in self._table.stored:
            check_comparable(self._table, name)
        conditions = value if isinstance(value, dict) else {"$eq": value}
        self._count(depth, len(conditions))
        try:
            if not conditions:
                raise BadInput("the condition is empty")
            return _all([self._condition(name, *pair, depth) for pair in conditions.items()])
        except Feat2VecError as error:
            raise error if error.field else error.at(show(name), name) from None

    def _condition(self, name: str, sign: str, operand: Any, depth: int) -> Test:
        if sign not in _OPERATORS:
            raise BadInput(f"no operator {show(sign)}; there are: {listed(_OPERATORS)}")
        if sign == "$not":
            return _not(self._conditions(name, operand, depth + 1))
        if sign == "$exists":
            if not isinstance(operand, bool):
                raise BadInput(f"$exists takes true or false, got {show(operand)}")
            exists = _all([]) if name == self._table.id else lambda segment: segment.present(name)
            return exists if operand else _not(exists)

        takes_list = sign in ("$in", "$nin", "$all")
        if takes_list != isinstance(operand, list):
            wanted = "a list" if takes_list else "one value (for several use $in or $all)"
            raise BadInput(f"{sign} takes {wanted}, got {show(operand)}")
        operands = operand if takes_list else [operand]
        check_length(operands)
        if name == self._table.id:
            if sign in _RANGES or sign == "$all":
                raise BadInput(f"an id cannot be asked {sign}")
            ids = hashes(map(parse_id, operands))
            found: Test = lambda segment: np.isin(segment.arrays["hashes"], ids)  # noqa: E731
            return _not(found) if sign in ("$ne", "$nin") else found

        field = check_comparable(self._table, name)
        keys = comparable(field, [_key(field, raw) for raw in operands])
        if sign in _RANGES:
            if not field.ordered:
                raise BadInput(f"{sign} needs a number or a date, and this is a {field.type}")
            return _where(name, lambda values: _RANGES[sign](values, keys[0]))
        if sign == "$all":
            return _holding_all(name, np.unique(keys))
        return _not(holding(name, keys)) if sign in ("$ne", "$nin") else holding(name, keys)


def _key(field: Field, raw: Any) -> Any:
    value = field.parse_element(raw)
    if value is None:
        raise BadInput(f"{show(raw)} means missing: ask with $exists")
    return field.keys(value)[0]


def _where(name: str, matches: Callable[[Any], Mask]) -> Test:
    def test(segment: Segment) -> Mask:
        values, rows = segment.column(name)
        mask = np.zeros(len(segment), bool)
        mask[rows[matches(values)]] = True
        return mask

    return test


def _holding_all(name: str, keys: AnyArray) -> Test:
    def test(segment: Segment) -> Mask:
        values, rows = segment.column(name)
        held = np.bincount(rows[np.isin(values, keys)], minlength=len(segment))
        mask: Mask = (held == len(keys)) & segment.present(name)
        return mask

    return test


def _all(tests: list[Test]) -> Test:
    if len(tests) == 1:
        return tests[0]
    return lambda segment: reduce(
        operator.and_, (test(segment) for test in tests), np.ones(len(segment), bool)
    )


def _not(test: Test) -> Test:
    return lambda segment: ~test(segment)
