"""JSON and JSON Lines."""

from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import orjson

from feat2vec.model.errors import BadInput, show
from feat2vec.model.sources.cells import Cells, NumberedRow, plain_name


def json_lines(lines: Iterable[str], origin: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            try:
                yield number, orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise _invalid(origin, number, line, error) from error


def json_list(file: TextIO, origin: str) -> Iterable[tuple[int, Any]]:
    text = file.read()
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        first, _, rest = text.strip().partition("\n")
        if first.startswith("{") and first.rstrip().endswith("}") and rest:
            return json_lines(text.strip().split("\n"), origin)
        raise _invalid(origin, error.lineno, text, error) from error
    if isinstance(document, dict):  # an export such as {"products": [...]}, or a single record
        lists = [v for v in document.values() if isinstance(v, list) and v and type(v[0]) is dict]
        document = lists[0] if len(lists) == 1 else [document]
    if not isinstance(document, list):
        raise BadInput(f"{origin}: expected a list of objects")
    return enumerate(document, 1)


def add_objects(objects: Iterable[tuple[int, Any]], origin: str, unit: str, cells: Cells) -> None:
    wanted = list(cells.columns)
    partition = {plain_name(name): value for name, value in cells.partition.items()}
    defaults = [partition.get(plain_name(name)) for name in wanted]

    def rows() -> Iterator[NumberedRow]:
        layouts: dict[tuple[str, ...], list[str]] = {}
        for number, record in objects:
            if not isinstance(record, dict):
                raise BadInput(f"{origin}, {unit} {number}: expected an object, got {show(record)}")
            keys = tuple(record)
            if (layout := layouts.get(keys)) is None:
                cells.keys_seen |= {plain_name(str(key)): str(key) for key in (*partition, *keys)}
                spelled = {plain_name(str(key)): key for key in keys if key not in wanted}
                layout = [n if n in record else spelled.get(plain_name(n), n) for n in wanted]
                layouts[keys] = layout
            if record:
                yield number, list(map(record.get, layout, defaults))

    cells.add(f"{origin}, {unit}", rows())


def _invalid(origin: str, line: int, text: str, error: orjson.JSONDecodeError) -> BadInput:
    near = show(text[max(error.pos - 30, 0) : error.pos + 15].strip())
    return BadInput(f"{origin}, line {line}: invalid JSON near {near} ({error.msg})")
