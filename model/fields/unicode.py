"""Unicode normalisation that is quick for any text."""

import unicodedata
from functools import partial
from itertools import groupby
from typing import Literal

import regex

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]

MAX_UNSORTED_MARKS = 30
# The two half-width Japanese voicing marks are letters, which decompose into combining marks.
_LONG_RUN = regex.compile(rf"[\p{{M}}\uff9e\uff9f]{{{MAX_UNSORTED_MARKS + 1},}}")


def normalize(form: Form, text: str) -> str:
    """The same result as `unicodedata.normalize`, which sorts each run of combining marks in
    quadratic time. Long runs are therefore sorted beforehand."""
    if len(text) > MAX_UNSORTED_MARKS and not text.isascii():
        text = _LONG_RUN.sub(lambda run: _in_canonical_order(form, run[0]), text)
    return unicodedata.normalize(form, text)  # noqa: TID251


def _in_canonical_order(form: Form, marks: str) -> str:
    decompose = partial(unicodedata.normalize, "NFKD" if "K" in form else "NFD")  # noqa: TID251
    # A character of combining class 0 stays in place, and no mark moves past it.
    runs = groupby("".join(map(decompose, marks)), lambda mark: unicodedata.combining(mark) > 0)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
