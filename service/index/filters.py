"""Compiles filter expressions to predicates on a segment's columns.

To add an operator, list it in `_OPERATORS` and handle it in `_Compiler._condition`.
"""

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
from feat2vec.service.index.segment import Segment, cached_hashes, comparable

Predicate = Callable[[Segment], Mask]

_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", "$all", *_RANGES, "$exists", "$not")


class Filter(NamedTuple):
    cache_key: bytes
    """Equal for equal expressions, so that segments can cache the rows that pass."""
    predicate: Predicate


def both(first: Filter | None, second: Filter) -> Filter:
    if first is None:
        return second

    def predicate(segment: Segment) -> Mask:
        return segment.select(*first).mask & segment.select(*second).mask

    return Filter(
        b"%d\0%b%b" % (len(first.cache_key), first.cache_key, second.cache_key), predicate
    )


class Filters:
    """Compiles and caches one table's filters, as clients tend to repeat the same few."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._compiled: dict[bytes, Filter] = {}

    def compile(self, expression: dict[str, Any]) -> Filter:
        try:
            cache_key = orjson.dumps(expression)
        except TypeError:  # too deeply nested, or not JSON: compiling reports the exact error
            predicate = self._predicate(expression)
            return Filter(repr(expression).encode(), predicate)
        if (found := self._compiled.get(cache_key)) is None:
            found = Filter(cache_key, self._predicate(expression))
            if len(cache_key) < 1000:
                self._compiled = (self._compiled if len(self._compiled) < 256 else {}) | {
                    cache_key: found
                }
        return found

    def _predicate(self, expression: dict[str, Any]) -> Predicate:
        try:
            return _Compiler(self.table).expression(expression, 1)
        except Feat2VecError as error:
            raise error.at("filter", error.field or "filter") from None


def check_comparable(table: Table, name: str) -> Field:
    """The field `name`. Raises unless it exists and its values can be compared."""
    if name not in table.stored:
        raise BadInput(f"no field {show(name)}; there are: {listed(table.stored)}", name)
    field = table.stored[name]
    if not field.is_comparable:
        raise BadInput(f"{show(name)} is a {field.shape}, which supports only $exists", name)
    return field


def contains_any(name: str, keys: AnyArray) -> Predicate:
    """Passes the rows whose field `name` has any of `keys`."""
    if len(keys) == 1:
        return _where(name, lambda values: values == keys[0])
    return _where(name, lambda values: np.isin(values, keys))


class _Compiler:
    def __init__(self, table: Table) -> None:
        self._table, self._clauses = table, 0

    def expression(self, node: Any, depth: int) -> Predicate:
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

    def _entry(self, key: str, value: Any, depth: int) -> Predicate:
        if key == "$not":
            return _not(self.expression(value, depth + 1))
        if key not in ("$and", "$or"):
            return self._conditions(key, value, depth)
        if not isinstance(value, list) or not value:
            raise BadInput(f"{key} takes a list of filters, got {show(value)}")
        predicates = [self.expression(part, depth + 1) for part in value]
        return _all(predicates) if key == "$and" else _not(_all(list(map(_not, predicates))))

    def _conditions(self, name: str, value: Any, depth: int) -> Predicate:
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

    def _condition(self, name: str, op: str, operand: Any, depth: int) -> Predicate:
        if op not in _OPERATORS:
            raise BadInput(f"no operator {show(op)}; there are: {listed(_OPERATORS)}")
        if op == "$not":
            return _not(self._conditions(name, operand, depth + 1))
        if op == "$exists":
            if not isinstance(operand, bool):
                raise BadInput(f"$exists takes true or false, got {show(operand)}")
            exists = _all([]) if name == self._table.id else lambda segment: segment.present(name)
            return exists if operand else _not(exists)

        takes_list = op in ("$in", "$nin", "$all")
        if takes_list != isinstance(operand, list):
            wanted = "a list" if takes_list else "one value (for several use $in or $all)"
            raise BadInput(f"{op} takes {wanted}, got {show(operand)}")
        operands = operand if takes_list else [operand]
        check_length(operands)
        if name == self._table.id:
            if op in _RANGES or op == "$all":
                raise BadInput(f"{op} is not supported on the id field")
            ids = cached_hashes(map(parse_id, operands))
            found: Predicate = lambda segment: np.isin(segment.arrays["hashes"], ids)  # noqa: E731
            return _not(found) if op in ("$ne", "$nin") else found

        field = check_comparable(self._table, name)
        keys = comparable(field, [_key(field, raw) for raw in operands])
        if op in _RANGES:
            if not field.ordered:
                raise BadInput(f"{op} needs a number or a date, and this is a {field.type}")
            return _where(name, lambda values: _RANGES[op](values, keys[0]))
        if op == "$all":
            return _contains_all(name, np.unique(keys))
        return _not(contains_any(name, keys)) if op in ("$ne", "$nin") else contains_any(name, keys)


def _key(field: Field, raw: Any) -> Any:
    value = field.parse_element(raw)
    if value is None:
        raise BadInput(f"{show(raw)} stands for a missing value: use $exists")
    return field.keys(value)[0]


def _where(name: str, matches: Callable[[Any], Mask]) -> Predicate:
    def predicate(segment: Segment) -> Mask:
        values, rows = segment.column(name)
        if segment.has_one_value_each(name):
            return matches(values)
        mask = np.zeros(len(segment), bool)
        mask[rows.take(matches(values).nonzero()[0])] = True
        return mask

    return predicate


def _contains_all(name: str, keys: AnyArray) -> Predicate:
    def predicate(segment: Segment) -> Mask:
        values, rows = segment.column(name)
        held = np.bincount(rows[np.isin(values, keys)], minlength=len(segment))
        mask: Mask = (held == len(keys)) & segment.present(name)
        return mask

    return predicate


def _all(predicates: list[Predicate]) -> Predicate:
    if len(predicates) == 1:
        return predicates[0]
    return lambda segment: reduce(
        operator.and_, (predicate(segment) for predicate in predicates), np.ones(len(segment), bool)
    )


def _not(predicate: Predicate) -> Predicate:
    return lambda segment: ~predicate(segment)
