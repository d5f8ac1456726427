"""JSON: one object a line, a list of objects, or such a list inside an object.

DuckDB's reader gives no line numbers, rounds long integers, and rewrites texts that look like
dates or UUIDs.
"""

import json
import re
from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from feat2vec.model.errors import BadInput, show
from feat2vec.model.sources.cells import Cells, NumberedRow, plain_name

Numbered = tuple[int, Any]
_SPACE = re.compile(r"\s*")


def _integer(digits: str) -> int | str:
    """Past 64 bits, only text keeps every digit on its way through other libraries."""
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else digits


# Python's `json` writes NaN for a missing number.
_DECODER = json.JSONDecoder(
    parse_int=_integer, parse_constant=lambda word: None if word == "NaN" else word
)


class Documents(NamedTuple):
    origin: str
    unit: str
    """What the numbers count: lines or records."""
    values: Iterable[Numbered]

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in self.values:
            if not isinstance(record, dict):
                place = f"{self.origin}, {self.unit} {number}"
                raise BadInput(f"{place}: expected an object, got {show(record)}")
            if record:
                yield number, record


def read_documents(file: TextIO, origin: str, may_wrap: bool, names: Set[str]) -> Documents:
    """`may_wrap` says that a lone object may only hold the records, as `{"products": [...]}`."""
    head = []
    for line in file:
        head.append(line)
        if not line.isspace():
            break
    if (rest := list(islice(file, 1))) and _is_object("".join(head)):
        lines = (each for each in enumerate(chain(head, rest, file), 1) if not each[1].isspace())
        first_two = list(islice(lines, 2))
        if len(first_two) == 2:
            values = (_values(line, origin, number) for number, line in chain(first_two, lines))
            return Documents(origin, "line", chain.from_iterable(values))
    found = _values("".join([*head, *rest, *file]), origin, 1)
    if len(found) == 1 and isinstance(found[0][1], list):
        return Documents(origin, "record", enumerate(found[0][1], 1))
    if len(found) == 1 and may_wrap and isinstance(found[0][1], dict):
        return Documents(origin, "record", enumerate(_unwrapped(found[0][1], names), 1))
    return Documents(origin, "line", found)


def _is_object(text: str) -> bool:
    try:
        return isinstance(_DECODER.decode(text), dict)
    except (ValueError, RecursionError):
        return False


def _values(text: str, origin: str, line: int) -> list[Numbered]:
    """The values that follow each other in a text, each with the line on which it starts."""
    found, start, end = [], 0, 0
    try:
        while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, start = line + text.count("\n", start, end), end
            value, end = _DECODER.raw_decode(text, start)
            found.append((line, value))
    except json.JSONDecodeError as error:
        line += text.count("\n", start, min(error.pos, len(text.rstrip())))
        near = show(text[max(error.pos - 30, 0) : error.pos + 15].strip())
        raise BadInput(f"{origin}, line {line}: invalid JSON near {near} ({error.msg})") from error
    except RecursionError:
        raise BadInput(f"{origin}, line {line}: the JSON is nested too deeply") from None
    return found


def _unwrapped(document: dict[str, Any], names: Set[str]) -> list[Any]:
    """The records in an object's only list, or under its keys. Else the object is the record."""
    lists = {k: v for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict}
    if len(lists) == 1:
        ((key, records),) = lists.items()
        return [document] if key in names and key not in records[0] else records
    members = list(document.values())
    is_keyed = len(members) > 1 and all(isinstance(member, dict) for member in members)
    if is_keyed and set(members[0]).intersection(*members):
        if all(map(str.isdigit, members[0])):  # pandas writes each column by the rows' numbers
            return [
                {name: cells.get(row) for name, cells in document.items()} for row in members[0]
            ]
        return [{"key": key} | member for key, member in document.items()]
    return [document]


def add_documents(documents: Documents, cells: Cells) -> None:
    wanted = list(cells.columns)
    partition = {plain_name(name): value for name, value in cells.partition.items()}
    defaults = [partition.get(plain_name(name)) for name in wanted]

    def rows() -> Iterator[NumberedRow]:
        layouts: dict[tuple[str, ...], list[str]] = {}
        for number, record in documents.records():
            keys = tuple(record)
            if (layout := layouts.get(keys)) is None:
                cells.keys_seen |= {plain_name(str(key)): str(key) for key in (*partition, *keys)}
                spelled = {plain_name(str(key)): key for key in keys if key not in wanted}
                layout = [n if n in record else spelled.get(plain_name(n), n) for n in wanted]
                layouts[keys] = layout
            yield number, list(map(record.get, layout, defaults))

    cells.add(f"{documents.origin}, {documents.unit}", rows())
