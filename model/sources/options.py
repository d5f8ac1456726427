"""What the config says about how to read a table's files."""

from typing import NamedTuple

ENCODING_CURE = (
    'name its encoding in the table, such as encoding = "cp1252" (Windows in the West) or '
    '"utf-16", or give `init` --encoding cp1252'
)


class FileOptions(NamedTuple):
    encoding: str | None = None
    sheet: str | None = None
    columns: tuple[str, ...] | None = None
    """The header of files that have none."""
    names: frozenset[str] = frozenset()
    """The columns that the config or its query may mean. They tell the header from a title."""
