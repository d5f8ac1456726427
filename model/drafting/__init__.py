"""`feat2vec init`: a first config, inferred from data files."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feat2vec.model.drafting.columns import Guess
from feat2vec.model.drafting.tables import Draft, draft_tables
from feat2vec.model.errors import BadInput

HEADER = """\
# Written by `feat2vec init`: check the types, then run `feat2vec train`.
# Paths are relative to this file. Columns that are not named here are ignored.
# To store and filter on a field without embedding it: name = { type = "number", embed = false }
"""


def write_config(files: Sequence[Path], output: Path, overwrite: bool) -> list[str]:
    """Returns what the user has to decide."""
    if output.exists() and not overwrite:
        raise BadInput(f"{output} exists already: pass --force to overwrite it")
    drafts = draft_tables(files, output.parent)
    if not any(draft.is_used for draft in drafts):
        reasons = "; ".join(f"{n}: {g.note}" for d in drafts for n, g in d.columns.items())
        raise BadInput(f"no column of {', '.join(map(str, files))} could teach a model ({reasons})")
    lines = [line for draft in drafts for line in _table_lines(draft, output.parent)]
    output.write_text(HEADER + "\n".join(lines) + "\n", "utf-8")
    return [
        f"{draft.path}, column {name!r} is left out: {guess.note}"
        for draft in drafts
        for name, guess in draft.columns.items()
        if guess.needs_user
    ]


def _table_lines(draft: Draft, folder: Path) -> Iterator[str]:
    yield ""
    if draft.path is None:
        yield f"[tables.{_key(draft.name)}]  # no file: whoever the interactions name"
        return
    source = _value(Path(os.path.relpath(draft.path.resolve(), folder.resolve())).as_posix())
    if not draft.is_used:
        yield f"# {source} is left out: none of its columns would teach anything."
        return
    yield f"[tables.{_key(draft.name)}]"
    yield f"source = {source}"
    yield from (f"{key} = {_value(column)}" for key, column in draft.keys.items())
    if "id" not in draft.keys and not draft.refs:
        yield "# No column is unique. Without an `id`, only the values of fields can be ranked."
    yield f"\n[tables.{_key(draft.name)}.fields]"
    for name, table in draft.refs.items():
        yield f"{_key(name)} = {_value({'type': 'ref', 'table': table})}"
    for name, guess in draft.columns.items():
        yield _field_line(name, guess)


def _field_line(name: str, guess: Guess) -> str:
    setting = guess.options["type"] if len(guess.options) == 1 else guess.options
    line = f"{_key(name)} = {_value(setting)}" if guess.options else _key(name)
    return f"{line}  # {guess.note}" if guess.is_used else f"# {line}  # left out: {guess.note}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(part)}" for key, part in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
