"""Users' names and values as text in SQL and in TOML."""

import json
import re
from collections.abc import Iterable
from typing import Any

_SQL_TOKEN = re.compile(r"""--.*|'(?:[^']|'')*'|"((?:[^"]|"")*)"|(\w+)""")
_NEEDS_ESCAPES = re.compile(r"'''|[\x00-\x09\x0b-\x1f\x7f]")


def sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_list(texts: Iterable[str]) -> str:
    return f"({', '.join(map(sql_text, texts))})"


def names_in(query: str) -> set[str]:
    """Every word of a query that could name a column."""
    found = (quoted.replace('""', '"') or bare for quoted, bare in _SQL_TOKEN.findall(query))
    return set(filter(None, found))


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(part)}" for key, part in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def query_line(query: str) -> str:
    """The config's `query`, as a literal string where TOML allows, so that it reads as SQL."""
    if _NEEDS_ESCAPES.search(query):
        return f"query = {toml_value(query)}"
    return f"query = '''\n{query}\n'''" if "\n" in query else f"query = '''{query}'''"
