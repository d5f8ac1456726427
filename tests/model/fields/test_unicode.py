import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feat2vec.model.fields.category import Categories, Category
from feat2vec.model.fields.text import Text
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.sources.cells import plain_name

NORMALIZE = unicodedata.normalize  # noqa: TID251
MARKS = "\u0301\u0316\u0327\u0344\u034f\u0f73\u093e\u1dc0\u20d2\uff9e"
ALL_MARKS = "".join(
    character
    for character in map(chr, range(0x20000))
    if unicodedata.combining(NORMALIZE("NFKD", character)[0])
)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
@given(st.lists(st.text("aéか각ﬁ ", max_size=2) | st.text(MARKS, min_size=25), max_size=4))
def test_the_result_is_unicodes(form, parts):
    assert normalize(form, "".join(parts)) == NORMALIZE(form, "".join(parts))


@pytest.mark.parametrize(
    "read",
    [
        Text().tokens,
        Text().keys,
        lambda text: Text().tokens(text, is_format_1=True),
        Category(ignore_case=True).parse,
        Category().spelling,
        Categories().parse,
        plain_name,
    ],
)
def test_no_long_run_of_marks_is_left_for_python_to_sort(read, monkeypatch):
    """It would take quadratic time. The text has every character that decomposes into a mark."""
    received = []
    monkeypatch.setattr(
        unicodedata, "normalize", lambda *given: received.append(given) or NORMALIZE(*given)
    )
    read("a" + ALL_MARKS * 2)
    assert received
    for form, text in received:
        apart = "".join(NORMALIZE(form[:-1] + "D", character) for character in text)
        classes = map(unicodedata.combining, apart)
        assert sum(first > second > 0 for first, second in pairwise(classes)) <= 1
