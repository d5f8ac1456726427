"""`feat2vec init`: a first config, inferred from data files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import wrap

from feat2vec.model.drafting.columns import Guess
from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.inputs import find_inputs
from feat2vec.model.drafting.tables import draft_tables
from feat2vec.model.errors import BadInput, show
from feat2vec.model.schema import check_encoding
from feat2vec.model.sources.files import is_workbook
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.quoting import query_line, toml_key, toml_value

HEADER = """\
# Written by `feat2vec init`: check the types, then run `feat2vec train`.
# Paths are relative to this file. Columns that are not named here are ignored.
# To store and filter on a field without embedding it: name = { type = "number", embed = false }
"""


def write_config(
    files: Sequence[Path],
    output: Path,
    overwrite: bool,
    encoding: str | None = None,
    sheet: str | None = None,
) -> list[str]:
    """Returns what the user has to know or decide."""
    if output.exists() and not overwrite:
        raise BadInput(f"{output} exists already: pass --force to overwrite it")
    try:
        options = FileOptions(check_encoding(encoding), sheet)
    except ValueError as error:
        raise BadInput(f"--encoding: {error}") from None
    drafts = draft_tables(find_inputs(files, output.parent, options))
    if not any(draft.is_used for draft in drafts):
        reasons = "; ".join(f"{n}: {g.note}" for d in drafts for n, g in d.columns.items())
        raise BadInput(f"no column of {', '.join(map(str, files))} could teach a model ({reasons})")
    lines = [line for draft in drafts for line in _table_lines(draft)]
    output.write_text(HEADER + "\n".join(lines) + "\n", "utf-8")
    return [message for draft in drafts for message in _messages(draft)]


def _messages(draft: Draft) -> Iterator[str]:
    if draft.source is None:
        return
    yield from (f"{draft.name}: {notice}" for notice in draft.notices)
    for name, guess in draft.columns.items():
        if guess.problem:
            line = f"{toml_key(name)} = {_setting(guess)}"
            outcome = "The config has" if guess.is_used else "It is left out; to use it, add"
            yield f"{guess.problem}, column {show(name)}: {guess.note}. {outcome} {line}"
    if unused := [n for n, guess in draft.columns.items() if not (guess.is_used or guess.problem)]:
        names = ", ".join(map(show, unused[:12])) + f" and {len(unused) - 12} more" * (
            len(unused) > 12
        )
        yield f"{draft.name}: columns left out, each with its reason in the config: {names}"


def _table_lines(draft: Draft) -> Iterator[str]:
    yield ""
    if draft.source is None:
        yield f"[tables.{toml_key(draft.name)}]  # no file: whatever the interactions name"
        return
    source, options = toml_value(draft.source.pattern), draft.source.options
    if not draft.is_used:
        yield f"# {source} is left out: none of its columns would teach anything."
        yield from (_field_line(name, guess) for name, guess in draft.columns.items())
        return
    yield f"[tables.{toml_key(draft.name)}]"
    yield f"source = {source}"
    if options.encoding:
        yield f"encoding = {toml_value(options.encoding)}"
    if options.sheet and is_workbook(draft.source.files[0].path):
        yield f"sheet = {toml_value(options.sheet)}"
    if options.columns:
        yield f"columns = {toml_value(options.columns)}"
    for comment in (*draft.choices, *(f"At `init`: {notice}." for notice in draft.notices)):
        yield from (f"# {line}" for line in wrap(_printable(comment), 98, break_long_words=False))
    if draft.query:
        yield query_line(draft.query)
    yield from (f"{key} = {toml_value(column)}" for key, column in draft.keys.items())
    yield f"\n[tables.{toml_key(draft.name)}.fields]"
    for name, table in draft.refs.items():
        yield f"{toml_key(name)} = {toml_value({'type': 'ref', 'table': table})}"
    yield from (_field_line(name, guess) for name, guess in draft.columns.items())


def _field_line(name: str, guess: Guess) -> str:
    line = f"{toml_key(name)} = {_setting(guess)}" if guess.options else toml_key(name)
    note = _printable(guess.note)
    return f"{line}  # {note}" if guess.is_used else f"# {line}  # left out: {note}"


def _setting(guess: Guess) -> str:
    return toml_value(guess.options["type"] if len(guess.options) == 1 else guess.options)


def _printable(comment: str) -> str:
    """A line break in a file's name would end the comment."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", comment)
